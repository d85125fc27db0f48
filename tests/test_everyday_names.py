"""Names that model libraries use, called as they call them, where other tables use a method or another spelling."""

from tests import parity
from tests.test_detection import BOXES, SPLIT

test_functions = parity.test_of(
    """
    F.sigmoid(i(3)), F.tanh(i(3, dtype="int32"))  # eager
    nn.Linear(2, 1, paddle.ParamAttr(learning_rate=np.float32(2), trainable=0)).weight.stop_gradient  # eager
    held = (x := c(2)).value().get_tensor(); held.set(arr(2), paddle.CPUPlace()); (  # eager
        x, held.shape(), np.array(held))
    x = f(2, 1, 3); paddle.transpose(x, perm=[2, 0, 1]), paddle.tensor.transpose(x, [1, 0, 2]), paddle.t(f(2, 3))
    x = f(2, 1, 3); paddle.unsqueeze(x, axis=[0, -1]), paddle.tensor.unsqueeze(x, 1), paddle.squeeze(x, axis=1)
    x = f(2, 1, 3); paddle.flatten(x, start_axis=1), paddle.expand(x, shape=[-1, 2, 3]), paddle.tile(x, [2, 1])
    x = f(1, 3); paddle.expand_as(x, c(2, 3)), paddle.broadcast_to(x, [2, 2, 3]), paddle.numel(x)
    x = f(4, 3); paddle.chunk(x, chunks=2), paddle.unbind(x, axis=1), paddle.tensor.split(x, [1, -1], axis=1)
    x = f(4, 3); paddle.roll(x, shifts=(1, -1), axis=(0, 1)), paddle.flip(x, axis=[1]), paddle.clip(x, min=0, max=1)
    x = f(4, 5); paddle.slice(x, axes=[1], starts=[1], ends=[-1]), paddle.strided_slice(x, [0], [3], [0], [-2])
    x = f(4, 3); paddle.triu(x, diagonal=1), paddle.tril(x, -1), paddle.diagonal(x, offset=1)
    x = f(4, 3); paddle.gather(x, i(5, high=3), axis=1), paddle.gather_nd(x, i(2, 2, high=3))
    x = f(4, 3); paddle.index_select(x, i(5, high=4)), paddle.repeat_interleave(x, 2, axis=0)
    x, at = f(3, 4), t([[0], [3], [1]]); paddle.take_along_axis(x, at, 1), paddle.put_along_axis(x, at, f(3, 1), 1)
    paddle.scatter(f(4, 2), t([3, 0]), f(2, 2)), paddle.scatter(c(4, 2), t([1, 1]), c(2, 2), overwrite=False)
    x = c(3, 4); paddle.argmax(x, axis=1), paddle.argmin(x), paddle.argsort(x, descending=True)
    x = i(9, high=4); paddle.nonzero(x), paddle.unique(x, return_counts=True), paddle.histogram(x, 4, 0, 3)
    x = b(2, 3); paddle.all(x, axis=1), paddle.any(x), paddle.logical_not(x), paddle.bitwise_not(i(3))
    x = c(3); paddle.allclose(x, x + 1e-3), paddle.allclose(x, x + 1e-3, atol=1e-2)
    [paddle.cast(c(3, low=0), kind) for kind in (paddle.bool, paddle.uint8, paddle.int16, paddle.float64)]
    paddle.bmm(f(2, 3, 4), f(2, 4, 2)), paddle.tensor.meshgrid(f(2), f(3))
    x = f(3, 3); y = x @ x.T + paddle.eye(3); paddle.inverse(y), paddle.cholesky(y)  # tol=1e-4
    F.binary_cross_entropy_with_logits(f(2, 3), c(2, 3, low=0, high=1), reduction="none"), F.mse_loss(f(4), f(4))
    F.class_center_sample(t([7, 2, 7, 4], "int32"), 9, 2), F.class_center_sample(t([7, 2]), 9, 5)[1][:2]
    F.class_center_sample(t([3, 1]), 6, 6)[1].sort()
    F.class_center_sample(t([3, 1]), 6, 7)  # raises
    nn.loss.CrossEntropyLoss()(f(4, 3), i(4, high=3)), nn.loss.MarginRankingLoss(0.5)(f(4), f(4), c(4).sign())
    """,
    modes="eager static",
)

test_boxes = parity.test_of(
    f"""
    paddle._C_ops.box_coder({BOXES(4)}, None, {BOXES(3)}, "encode_center_size", True, 0, [1.0, 1.0, 2.0, 2.0])
    paddle._C_ops.distribute_fpn_proposals({BOXES(6)}, {SPLIT}, 2, 4, 3, 5, False)
    paddle._C_ops.matrix_nms({BOXES("2, 9")}, c(2, 3, 9), 0.1, 9, 6, 0.2, False, 2.0, 0, True)
    """
)

test_vision = parity.test_of(
    """
    paddle.vision.transforms.functional.crop(arr(6, 7, 3), 1, 2, 3, 4)
    paddle.vision.transforms.functional.resize(c(3, 6, 7), (4, 5))
    paddle.vision.models.vgg.make_layers([2, "M"])(c(1, 3, 4, 4))
    paddle.vision.transforms.functional.to_grayscale(c(3, 4, 5), 3)
    [{name: x.shape for name, x in net.state_dict().items()} for net in (
        paddle.vision.models.resnet.resnet18(num_classes=3), paddle.vision.models.resnet.resnet34(with_pool=False),
        paddle.vision.models.resnet.resnet50(), paddle.vision.models.resnet.resnet101(num_classes=0))]
    """
)

test_the_build_and_its_devices = parity.test_of(
    """
    paddle.__version__, paddle.version.major, paddle.version.minor, paddle.version.patch, paddle.get_default_dtype()
    str(paddle.set_device("cpu")), str(paddle.device.set_device("cpu")), str(paddle.CPUPlace())
    paddle.get_device(), paddle.get_device(c(1)), paddle.device.get_device(), paddle.device.get_all_custom_device_type()
    paddle.is_compiled_with_cuda(), paddle.device.is_compiled_with_cuda(), paddle.base.core.is_compiled_with_cuda()
    paddle.device.is_compiled_with_rocm(), paddle.static.BuildStrategy().fuse_elewise_add_act_ops
    paddle.is_compiled_with_custom_device("npu"), paddle.device.is_compiled_with_custom_device("npu")
    paddle.get_cudnn_version(), paddle.device.cuda.empty_cache()
    """
)

PROGRAMS = """
x = f(2)
with paddle.no_grad():
    with paddle.set_grad_enabled(True):
        y = x * 2
    z = x * 3
y * z, y.stop_gradient, z.stop_gradient

class Halving(paddle.optimizer.lr.LRScheduler):
    def get_lr(self):
        return self.base_lr / 2**self.last_epoch
rate = Halving(0.8)
[(rate(), rate.step()) for _ in range(3)], rate.state_dict()

class Odd(paddle.io.Sampler):
    def __iter__(self):
        return iter(range(1, len(self.data_source), 2))
list(paddle.io.BatchSampler(sampler=Odd(range(10)), batch_size=2))

weights = nn.Linear(2, 2).parameters()
base = paddle.optimizer.Optimizer(0.5, weights)
base.set_lr(0.25)
base.get_lr(), base.state_dict(), isinstance(paddle.optimizer.SGD(0.1, weights), paddle.optimizer.Optimizer)

isinstance(paddle.metric.Accuracy(), paddle.metric.Metric), sorted(paddle.metric.Metric.__abstractmethods__)

m, x = paddle.common_ops_import, c(2)
m.check_dtype(x.dtype, "x", ["float32"], "op"), m.check_variable_and_dtype(x, "x", ["float32"], "op")

import tempfile
with tempfile.TemporaryDirectory() as folder:
    paddle.save({"weights": nn.Linear(2, 3).state_dict(), "epoch": 3}, f"{folder}/state")
    state = paddle.load(f"{folder}/state")
state

import tempfile
layer, x, engine = nn.Linear(3, 2), c(4, 3), paddle.inference
with tempfile.TemporaryDirectory() as folder:
    paddle.jit.save(layer, f"{folder}/model", [paddle.static.InputSpec([None, 3], "float32", "x")])
    config = engine.Config(f"{folder}/model.json", f"{folder}/model.pdiparams")
    config.disable_mkldnn()
    predictor = engine.create_predictor(config)
predictor.get_input_handle("x").copy_from_cpu(x.numpy())
predictor.run()
precisions = engine.PrecisionType.Float32, engine.PrecisionType.Half, engine.PrecisionType.Int8
names = predictor.get_output_names()
names, predictor.get_output_handle(names[0]).copy_to_cpu(), [(kind.name, kind.value) for kind in precisions]

import os, tempfile
with tempfile.TemporaryDirectory() as folder:
    open(f"{folder}/kept.pdparams", "w").write("weights")
    found = paddle.utils.download.get_path_from_url("http:///models/kept.pdparams", folder)
os.path.relpath(found, folder)

import tempfile
from contextlib import ExitStack
static, feed = paddle.static, {"x": arr(4, 3)}
with ExitStack() as stack, tempfile.TemporaryDirectory() as folder:
    paddle.enable_static()
    stack.callback(paddle.disable_static)
    stack.enter_context(static.scope_guard(static.Scope()))
    stack.enter_context(static.program_guard(main := static.Program(), static.Program()))
    with static.name_scope("head"), static.device_guard("cpu"), static.amp.fp16_guard():
        x = static.data("x", [None, 3])
        start = paddle.ParamAttr("slope", nn.initializer.Constant(0.5))
        y = x * static.create_parameter([3], "float32", attr=start)
    loss, executor = y.square().mean(), static.Executor(paddle.CPUPlace())
    paddle.optimizer.SGD(0.1).minimize(loss)
    executor.run(static.default_startup_program())
    step = lambda: executor.run(main, feed, [loss])
    losses = [step()]
    static.save(main, f"{folder}/state")
    losses += [step()]
    static.load(main, f"{folder}/state")
    losses += [step()]
    static.set_program_state(main, static.load_program_state(f"{folder}/state"))
    slope = np.array(static.global_scope().find_var("slope").get_tensor())
    static.save_inference_model(f"{folder}/model", [x], [y], executor)
    program, names, fetched = static.load_inference_model(f"{folder}/model", executor)
    answers = executor.run(program, feed, fetched)
losses, slope, names, answers

import os, tempfile
with tempfile.TemporaryDirectory() as folder:
    ready = paddle.profiler.export_chrome_tracing(folder, "worker")
    with paddle.profiler.Profiler(scheduler=(1, 2), on_trace_ready=ready) as profiler:
        seen = [(len(os.listdir(folder)), profiler.step()) for _ in range(4)]
    files = [(name.partition("_")[0], name.partition(".")[2]) for name in os.listdir(folder)]
seen, files

spread, fleet = paddle.distributed, paddle.distributed.fleet
before = spread.is_initialized()
spread.init_parallel_env()
fleet.init(is_collective=True, strategy=fleet.DistributedStrategy())
layer = nn.Linear(3, 2)
descent = fleet.distributed_optimizer(paddle.optimizer.SGD(0.1, layer.parameters()))
layer(c(2, 3)).sum().backward()
descent.step()
spread.is_initialized() and spread.destroy_process_group()
before, layer.weight, isinstance(fleet.fleet, fleet.Fleet)

paddle.distributed.parallel.parallel_helper._is_parallel_ctx_initialized(), paddle.distributed.ReduceOp.SUM

plain = paddle.jit.not_to_static(lambda x: x.tanh())
paddle.jit.to_static(plain)(f(2, 3))

x = c(2, 3)
paddle.jit.api.set_dynamic_shape(x, [-1, 3])
x, isinstance(x, paddle.static.Variable), isinstance(x.numpy(), paddle.common_ops_import.Variable)

helper = paddle.common_ops_import.LayerHelper("scaling", input=c(2, 3))
helper.input(), helper.input_dtype(), helper.create_parameter(paddle.ParamAttr(), [3], "float32", is_bias=True)

from importlib import import_module
homes = "nn.initializer.kaiming.KaimingNormal optimizer.adamw.AdamW io.dataloader.sampler.Sampler metric.metrics.Auc"
paths = [f"{paddle.__name__}.{path}".rpartition(".") for path in (*homes.split(), "vision.models.vgg.VGG")]
[getattr(import_module(module), name).__name__ for module, _, name in paths]

paddle.DataParallel(nn.Linear(3, 2))(f(2, 3))
"""
test_programs = parity.test_of(PROGRAMS.strip().split("\n\n"))
