"""Timing models as users run them, beside their arithmetic floor and a peer on spconv."""

import gc
import logging
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, partial
from itertools import cycle, islice
from multiprocessing import get_context
from typing import Any

import torch
import torch.nn.functional as F
from mmengine.utils import import_modules_from_strings
from torch import Tensor, nn

from ..checkpoints.catalog import has_weights, weights_named
from ..geometry.returns import has_return
from ..models.layers import ConvLayer, Linear
from ..models.segmentors import Distiller
from ..ops import use_backend
from ..ops.integers import operand_dtype
from ..ops.precision import INTEGERS, PRECISIONS, at_precision
from ..structures import Scan
from .segmenter import Segmenter
from .spconv_peer import SpconvUNet, sparse_unet_of

TRAINING_PRODUCTS = 3  # for each of inference's: the output, and two gradients
Call = Callable[[], object]


@dataclass(frozen=True)
class Job:
    config: str
    train: bool = False
    batch_size: int = 1
    device: str | None = None
    precision: str | None = None
    peer: str | None = None  # the spconv package on which to run the model's sparse U-Net instead
    imports: Sequence[str] = ()  # modules that register components, for the job's own process


@dataclass(frozen=True)
class Timing:
    model: str
    task: str
    backend: str
    precision: str
    points: int  # mean per scan
    parameters: int  # of the network that runs
    multiply_adds: int | None  # of what is timed; not counted for a peer
    seconds: float  # median per scan, or per training step
    floor_seconds: float | None  # the multiply-adds at a large matrix product's rate; not a peer's
    peak_bytes: int  # of the process on a CPU; of torch's allocator on a GPU


def measure(job: Job, scans: Sequence[Scan], device: torch.device) -> Timing | None:
    """The job's timing, or None for a peer of a model that has no sparse U-Net.

    On a CPU each job gets a new process, whose peak memory is then the job's own.
    """
    if device.type == "cuda":
        with torch.cuda.device(device):
            return measure_here(job, scans)
    with ProcessPoolExecutor(
        1, get_context("spawn"), torch.set_num_threads, (torch.get_num_threads(),)
    ) as pool:
        return pool.submit(measure_here, job, scans).result()


def measure_here(job: Job, scans: Sequence[Scan]) -> Timing | None:
    """`measure`, in this process."""
    torch.manual_seed(0)
    import_modules_from_strings([*job.imports])
    is_trained = weights_named(job.config) and not has_weights(job.config)  # no download is needed
    build: Any = Segmenter if is_trained else Segmenter.untrained
    segmenter = build(job.config, device=job.device, precision=job.precision)
    if job.peer and sparse_unet_of(segmenter.model) is None:
        return None
    predictor = segmenter.predictor
    device, precision = predictor.device, predictor.precision
    levelled = [segmenter.level(scan, segmenter.estimate(scan)) for scan in scans]
    returns = [torch.from_numpy(points[has_return(points)]) for points in levelled]
    if job.train and precision in INTEGERS:
        precision = "float32"  # training never uses integers
    model: nn.Module = segmenter.model
    if isinstance(model, Distiller):  # its teachers need images, which a scan does not have
        model = model.deployed()[1]
    if job.peer:
        precision = "float32" if device.type == "cpu" or precision == "float32" else "float16"
        model, work = _peer_work(job, model, returns, device, precision)
        segmenter.model.cpu()  # so that the device's memory is the peer's alone
    else:
        work, multiply_adds = _our_work(job, model, segmenter, scans, returns, precision)
    if device.type == "cuda":
        gc.collect()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(device)
    seconds = median_seconds(work, device)
    peak = _peak_bytes(device)
    floor, total = None, None
    if not job.peer:
        total = round(sum(multiply_adds.values()))
        floor = sum(count / matrix_rate(device, kind) for kind, count in multiply_adds.items())
    training = "student's training" if isinstance(segmenter.model, Distiller) else "training"
    task = f"{training}, batch {job.batch_size}" if job.train else "inference"
    points = round(statistics.mean(map(len, scans)))
    backend = job.peer or predictor.backend
    parameters = sum(parameter.numel() for parameter in model.parameters())
    return Timing(
        job.config, task, backend, precision, points, parameters, total, seconds, floor, peak
    )


def _our_work(
    job: Job,
    model: Any,
    segmenter: Segmenter,
    scans: Sequence[Scan],
    returns: Sequence[Tensor],
    precision: str,
) -> tuple[list[Call], dict[str, float]]:
    """Default calls, which estimate the sensor, or a training step.

    With them come their multiply-adds in each precision: beside integers, some stay float32.
    """
    predictor = segmenter.predictor
    on_device = [points.to(predictor.device) for points in returns]
    multiply_adds: dict[str, float] = defaultdict(float)
    share = (TRAINING_PRODUCTS * job.batch_size if job.train else 1) / len(scans)
    floating = "float32" if precision in INTEGERS else precision
    with use_backend(predictor.backend), at_precision(predictor.device, precision):
        for points in on_device:
            for count, in_integers in _multiply_adds(model, points):
                multiply_adds[precision if in_integers else floating] += share * count
    if not job.train:
        arrays = (scan.columns if model.columns else scan.points for scan in scans)
        return [partial(segmenter, each) for each in arrays], multiply_adds
    from mmdet3d.structures import Det3DDataSample, PointData  # slow to import

    def loss(points: Sequence[Tensor], labels: Sequence[Tensor]) -> Tensor:
        samples = [Det3DDataSample(gt_pts_seg=PointData(pts_semantic_mask=t)) for t in labels]
        return model.parse_losses(model({"points": points}, samples, "loss"))[0]

    step = _training_step(model, loss, on_device, len(model.taxonomy), job, precision)
    return [step], multiply_adds


def _peer_work(
    job: Job, model: Any, returns: Sequence[Tensor], device: torch.device, precision: str
) -> tuple[nn.Module, list[Call]]:
    """The peer, and its calls from level points to labels on the host, or a training step."""
    logging.getLogger("torch.fx._symbolic_trace").setLevel(logging.ERROR)  # it warns about spconv
    classes, folded = len(model.taxonomy), device.type == "cuda" and not job.train
    peer = SpconvUNet(sparse_unet_of(model), classes, str(job.peer), folded).to(device)

    def loss(points: Sequence[Tensor], labels: Sequence[Tensor]) -> Tensor:
        return F.cross_entropy(peer(points), torch.cat(list(labels)))

    @torch.no_grad()
    def label(points: Tensor) -> Tensor:
        return peer([points.to(device)]).argmax(1).cpu()

    if job.train:
        on_device = [points.to(device) for points in returns]
        return peer, [_training_step(peer, loss, on_device, classes, job, precision)]
    peer.eval().to(PRECISIONS[precision])
    return peer, [partial(label, points) for points in returns]


def median_seconds(work: Sequence[Call], device: torch.device) -> float:
    """The calls in turn: two rounds to warm up, then at least three, and at least a second's."""

    def timed(call: Call) -> float:
        start = time.perf_counter()
        call()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        return time.perf_counter() - start

    for call in [*work, *work]:
        timed(call)
    times: list[float] = []
    while len(times) < 3 * len(work) or sum(times) < 1:
        times += map(timed, work)
    return statistics.median(times)


def count_multiply_adds(model: nn.Module, points: Tensor) -> int:
    """Count them for one forward pass on (N, 4) points, with only the neighbours that exist.

    It counts `ConvLayer`, `nn.Linear`, and any module's own `multiply_adds(*arguments)`.
    """
    return sum(count for count, _ in _multiply_adds(model, points))


def _multiply_adds(model: nn.Module, points: Tensor) -> list[tuple[int, bool]]:
    """List each layer's multiply-adds, and whether they are in integers."""
    counts = []

    def count(layer: Any, arguments: tuple[Any, ...], named: dict[str, Any], out: Tensor) -> None:
        if hasattr(layer, "multiply_adds"):
            counts.append((layer.multiply_adds(*arguments, **named), False))
        elif isinstance(layer, nn.Linear):
            counts.append((out.numel() * layer.in_features, False))
        else:
            kernel_map = arguments[1] if len(arguments) > 1 else named.get("kernel_map")
            pairs = len(out) if kernel_map is None else int((kernel_map.table >= 0).sum())
            operands = operand_dtype(arguments[0] if arguments else named["x"])
            counts.append((pairs * layer.weight[0].numel(), not operands.is_floating_point))

    with ExitStack() as hooks, torch.no_grad():
        for layer in model.modules():
            if isinstance(layer, ConvLayer | nn.Linear) or hasattr(layer, "multiply_adds"):
                hooks.enter_context(layer.register_forward_hook(count, with_kwargs=True))
        model({"points": [points]})
    return counts


@cache
def matrix_rate(device: torch.device, precision: str) -> float:
    """Multiply-adds per second, by the faster of torch's two routes to a large matrix product.

    Torch has no fast route for integers, so theirs is the rate of our own kernel on that product.
    """
    rows, width = (8192, 8192) if device.type == "cuda" else (4096, 1024)
    if precision in INTEGERS:
        layer, features = Linear(width, width).eval(), torch.randn(rows, width)
        with torch.no_grad(), use_backend("numba"), at_precision(device, precision):
            return rows * width * width / median_seconds([partial(layer, features)], device)
    x, weight = (
        torch.randn(n, width, device=device).to(PRECISIONS[precision]) for n in (rows, width)
    )
    routes = [lambda: x @ weight]
    if device.type == "cpu":
        image = x.view(1, 64, -1, width).permute(0, 3, 1, 2)
        routes.append(lambda: F.conv2d(image, weight[..., None, None]))
    return rows * width * width / min(median_seconds([route], device) for route in routes)


def _training_step(
    model: nn.Module,
    loss: Callable[[Sequence[Tensor], Sequence[Tensor]], Tensor],
    scans: Sequence[Tensor],
    classes: int,
    job: Job,
    precision: str,
) -> Call:
    """Forward, backward and an SGD update, on random labels."""
    optimizer = torch.optim.SGD(model.train().parameters(), 1e-3, momentum=0.9)
    device = scans[0].device
    examples = cycle((scan, torch.randint(classes, (len(scan),), device=device)) for scan in scans)

    def step() -> None:
        points, labels = zip(*islice(examples, job.batch_size))
        with at_precision(device, precision):
            value = loss(points, labels)
        value.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def _peak_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved(device)
    if sys.platform == "win32":
        return 0
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
