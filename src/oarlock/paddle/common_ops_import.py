"""`paddle.common_ops_import`: the checks that model libraries borrow from Paddle."""

from oarlock.paddle.missing import lazily

__getattr__ = lazily(
    __name__,
    static="Variable default_main_program",
    modes="in_dynamic_mode",
    **{
        "base.layer_helper": "LayerHelper",
        "base.data_feeder": "check_dtype check_type check_variable_and_dtype convert_dtype",
    },
)
