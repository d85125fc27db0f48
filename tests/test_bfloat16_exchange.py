"""bfloat16 tensors from uint16 arrays, the `Tensor` constructor, and DLPack."""

import ctypes

import numpy as np
import pytest

from oarlock import paddle
from tests import parity

test_uint16_array_is_read_as_in_paddle = parity.test_of(
    parity.after(
        "\nbits = np.uint16([16256, 49184])\n",
        """
        paddle.Tensor(bits), paddle.Tensor(value=bits, place=paddle.CPUPlace()), paddle.Tensor(bits) * 2
        paddle.to_tensor(bits), paddle.to_tensor([bits, bits]), paddle.to_tensor(bits, "float32")
        paddle.as_tensor(bits), paddle.from_numpy(bits), paddle.BFloat16Tensor(bits), paddle.from_dlpack(bits)
        x = paddle.zeros([2], "bfloat16"); x.set_value(bits); x
        x = paddle.zeros([3]); x.get_tensor().set(bits, paddle.CPUPlace()); x
        layer = nn.Linear(1, 2); layer.to(dtype="bfloat16"); layer.set_state_dict({"bias": bits}); layer.bias.numpy()
        layer = nn.Linear(1, 2); layer.to(dtype="bfloat16"); layer.bias.copy_(paddle.Tensor(bits), True);
            layer.bias.numpy()
        paddle.zeros([2]).set_value(bits)  # raises
        paddle.Tensor([1, 2]), paddle.Tensor(data=[1]), paddle.Tensor(2, 3).shape, paddle.Tensor(),
            paddle.Tensor(np.int32([1]))
        x = paddle.Tensor(bits, paddle.CPUPlace(), True, False, "name", False); x.name, x.persistable, x.stop_gradient
        """,
    )
)


@pytest.mark.parametrize("dtype", [member.name for member in paddle.dtype])
@pytest.mark.parametrize(
    "export",
    [lambda x: x, paddle.to_dlpack, lambda x: x.__dlpack__(max_version=(1, 0))],
    ids=["protocol", "capsule", "versioned capsule"],
)
def test_dlpack_round_trip_shares_memory(dtype, export):
    x = paddle.arange(6).reshape([2, 3]).astype(dtype).T
    result = paddle.from_dlpack(export(x))
    assert (result.dtype, result.tolist()) == (x.dtype, x.tolist())
    result[0, 0] = 1
    assert x[0, 0].item() == 1


def test_bfloat16_capsule_has_bfloat_type_code():
    """dlpack.h puts the type's code and bit count at byte 20 of a DLTensor, and defines kDLBfloat as 4."""
    capsule = paddle.to_dlpack(paddle.ones([2], "bfloat16"))
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    assert list(ctypes.string_at(address + 20, 2)) == [4, 16]


def test_from_dlpack_rejects_consumed_capsule_and_other_objects():
    paddle.from_dlpack(capsule := paddle.to_dlpack(paddle.ones([2])))
    with pytest.raises(ValueError, match="consumed"):
        paddle.from_dlpack(capsule)
    with pytest.raises(TypeError, match="got list"):
        paddle.from_dlpack([1])


def test_tensor_constructor_rejects_unsupported_dtype():
    with pytest.raises(TypeError, match="uint32"):
        paddle.Tensor(np.uint32([1]))
