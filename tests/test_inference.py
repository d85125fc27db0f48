"""`paddle.inference`."""

import threading
import warnings

import numpy as np
import pytest

from benchmarks.workloads import paddle_files
from oarlock import InputError, OperatorError, UnsupportedError, paddle
from oarlock.paddle import inference
from oarlock.paddle.inference import config as config_module
from tests.conftest import DIGITS
from tests.graphs import noise

FILES = f"{DIGITS}.json", f"{DIGITS}.pdiparams"
LABEL = np.zeros((2, 1), np.int64)


@pytest.fixture
def predictor():
    return inference.create_predictor(inference.Config(*FILES))


def feed(predictor, seed):
    predictor.get_input_handle("image").copy_from_cpu(noise(2, 1, 8, 8, seed=seed))
    predictor.get_input_handle("label").copy_from_cpu(LABEL)


def read(predictor):
    return predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu()


def answer(predictor, seed):
    feed(predictor, seed)
    predictor.run()
    return read(predictor)


def on_another_thread(function):
    thread = threading.Thread(target=function)
    thread.start()
    thread.join()


def test_handles(predictor, digits):
    image, handle = noise(2, 1, 8, 8), predictor.get_input_handle("image")
    expected = digits(image, LABEL)[0]
    handle.reshape(image.shape)
    handle.copy_from_cpu(image)
    image[:] = 0
    predictor.get_input_handle("label").share_external_data(paddle.to_tensor(LABEL))
    predictor.run()
    predictor.try_shrink_memory()
    read(predictor)[:] = 0
    np.testing.assert_array_equal(read(predictor), expected)
    output = predictor.get_output_handle(predictor.get_output_names()[0])
    assert (output.shape(), output.type()) == ([2, 10], inference.DataType.FLOAT32)


def test_run_with_a_list(predictor):
    outputs = predictor.run([paddle.to_tensor(noise(2, 1, 8, 8)), paddle.to_tensor(LABEL)])
    assert [output.shape for output in outputs] == [[2, 10], [], []]
    np.testing.assert_array_equal(outputs[0].numpy(), answer(predictor, 0))


def test_each_way_to_name_a_model(predictor):
    program, params = (open(file, "rb").read() for file in FILES)  # noqa: SIM115
    in_memory, by_setters = inference.Config(), inference.Config()
    in_memory.set_model_buffer(program, len(program), params, len(params))
    by_setters.set_prog_file(FILES[0])
    by_setters.set_params_file(FILES[1])
    folder = str(DIGITS.parent)
    for config in (
        in_memory,
        inference.Config(by_setters),
        inference.Config(folder),
        inference.Config(folder, "digits"),
    ):
        np.testing.assert_array_equal(answer(inference.create_predictor(config), 0), answer(predictor, 0))


def test_switches_change_no_answer(predictor):
    config = inference.Config(*FILES)
    config.delete_pass("fc_fuse_pass")
    config.disable_mkldnn()
    config.switch_ir_optim(False)
    config.set_cpu_math_library_num_threads(10)
    assert (config.mkldnn_enabled(), config.ir_optim(), config.cpu_math_library_num_threads()) == (
        False,
        False,
        10,
    )
    config.enable_mkldnn()
    assert config.mkldnn_enabled()
    np.testing.assert_array_equal(answer(inference.create_predictor(config), 0), answer(predictor, 0))


def test_lower_precision_is_declined_once(predictor):
    config_module._say_precision_is_kept.cache_clear()
    config = inference.Config(*FILES)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        config.enable_mkldnn_bfloat16()
        config.enable_mkldnn_int8()
    assert ["float32" in str(warning.message) for warning in caught] == [True]
    np.testing.assert_array_equal(answer(inference.create_predictor(config), 0), answer(predictor, 0))


def test_a_missing_device_is_refused():
    with pytest.raises(UnsupportedError, match=r"gpu place needs|no CUDA device 99"):
        inference.Config(*FILES).enable_use_gpu(100, 99)


def test_a_clone_has_its_own_inputs(predictor):
    expected, clone = answer(predictor, 1), predictor.clone()
    feed(predictor, 1)
    assert not np.array_equal(answer(clone, 2), expected)
    predictor.run()
    np.testing.assert_array_equal(read(predictor), expected)


def test_each_thread_gets_the_answer_to_what_it_fed(predictor):
    expected = answer(predictor, 1)
    feed(predictor, 1)
    on_another_thread(lambda: answer(predictor, 2))
    predictor.run()
    on_another_thread(lambda: answer(predictor, 3))
    np.testing.assert_array_equal(read(predictor), expected)


def test_feeding_on_one_thread_and_running_on_another(predictor):
    first, second = answer(predictor, 1), answer(predictor, 2)
    on_another_thread(lambda: feed(predictor, 1))
    predictor.run()
    np.testing.assert_array_equal(read(predictor), first)
    feed(predictor, 2)
    on_another_thread(predictor.run)
    np.testing.assert_array_equal(read(predictor), second)


def test_mistakes(predictor):
    with pytest.raises(InputError, match="holds nothing yet"):
        read(predictor)
    with pytest.raises(InputError, match=r"takes the inputs \['image', 'label'\], got \[\]"):
        predictor.run()
    with pytest.raises(InputError, match="no input 'x'"):
        predictor.get_input_handle("x")
    answer(predictor, 0)
    predictor.get_input_handle("image").copy_from_cpu(noise(2, 3, 8, 8))
    with pytest.raises(OperatorError, match=r"conv2d .* must have 1 channels, got 3"):
        predictor.run()
    with pytest.raises(InputError, match="holds nothing yet"):
        read(predictor)


def test_as_in_paddle_a_declared_size_may_be_exceeded():
    recogniser = inference.create_predictor(inference.Config(*paddle_files("ocr_rec")))
    assert recogniser.run([noise(1, 3, 50, 80)])[0].shape == [1, 10, 6625]
