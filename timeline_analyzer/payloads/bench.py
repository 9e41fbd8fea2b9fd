"""A training loop on synthetic images, with tf_cnn_benchmarks' main flags and output, for TensorFlow 2 and Horovod."""

from __future__ import annotations

import argparse
import os
import statistics
import sys
import threading
import time
from typing import Any

# The model's name in tf_cnn_benchmarks: its name in Keras, and its images' size.
_MODELS = {
    "resnet50": ("ResNet50", 224),
    "resnet101": ("ResNet101", 224),
    "vgg16": ("VGG16", 224),
    "inception3": ("InceptionV3", 299),
    "small": ("", 64),
}
_CLASSES = 1000
_REASSURE_EVERY_S = 15
_MAD_TO_DEVIATION = 1.4826

_HOW_TO_INSTALL = (
    "the benchmark needs TensorFlow 2 and Horovod in {python} ({error}). With MPI, CMake and a C++ compiler present:\n"
    "  pip install wheel 'tensorflow<2.16'\n"
    "  HOROVOD_WITH_TENSORFLOW=1 HOROVOD_WITH_MPI=1 pip install --no-build-isolation horovod\n"
    "For GPUs add HOROVOD_GPU_OPERATIONS=NCCL to the second line."
)


def _boolean(text: str) -> bool:
    if text.lower() not in ("true", "false", "1", "0"):
        raise argparse.ArgumentTypeError(f"{text!r} is neither true nor false")
    return text.lower() in ("true", "1")


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", choices=_MODELS, default="resnet50", help="small suits CPUs (default: resnet50)")
    parser.add_argument("--batch_size", type=_count, default=32, help="images a step on each rank (default: 32)")
    parser.add_argument("--num_batches", type=_count, default=100, help="steps to time (default: 100)")
    parser.add_argument(
        "--num_warmup_batches", type=int, default=10, help="steps before those, at least 1 (default: 10)"
    )
    parser.add_argument("--display_every", type=_count, default=10, help="steps between progress lines (default: 10)")
    parser.add_argument(
        "--use_fp16", type=_boolean, nargs="?", const=True, default=False, help="fp16 gradients; on GPUs, compute too"
    )
    parser.add_argument("--variable_update", choices=["horovod"], default="horovod", help="for tf_cnn_benchmarks' sake")
    parser.add_argument("--num_gpus", type=int, choices=[1], default=1, help="likewise: each rank uses one")


def _say(text: str) -> None:
    sys.stdout.write(text + "\n")  # one write, so that ranks do not splice each other's lines
    sys.stdout.flush()


def _build_model(tf: Any, name: str) -> Any:
    keras_name, size = _MODELS[name]
    if keras_name:
        build = getattr(tf.keras.applications, keras_name)
        return build(weights=None, input_shape=(size, size, 3), classes=_CLASSES, classifier_activation=None)
    layers = tf.keras.layers
    stages = [
        layers.Conv2D(channels, 3, strides, "same", activation="relu")
        for channels in (32, 64, 128, 256)
        for strides in (2, 1)
    ]
    return tf.keras.Sequential(
        [layers.Input((size, size, 3)), *stages, layers.GlobalAveragePooling2D(), layers.Dense(_CLASSES)]
    )


def _training_step(tf: Any, hvd: Any, args: argparse.Namespace, on_gpu: bool) -> tuple[Any, Any]:
    """The step, and a function that lists the variables to broadcast after the first one."""
    half_precision = args.use_fp16 and on_gpu  # CPUs emulate fp16, many times more slowly
    if half_precision:
        tf.keras.mixed_precision.set_global_policy("mixed_float16")
    tf.random.set_seed(1)
    model, size = _build_model(tf, args.model), _MODELS[args.model][1]
    optimizer = tf.keras.optimizers.SGD(0.001)
    images = tf.random.uniform([args.batch_size, size, size, 3], seed=hvd.rank())
    labels = tf.random.uniform([args.batch_size], 0, _CLASSES, tf.int32, seed=hvd.rank())
    compression = hvd.Compression.fp16 if args.use_fp16 else hvd.Compression.none

    def step() -> Any:
        with tf.GradientTape() as tape:
            logits = tf.cast(model(images, training=True), tf.float32)
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
        gradients = hvd.DistributedGradientTape(tape, compression=compression).gradient(loss, model.trainable_variables)
        optimizer.apply_gradients([(gradient, model.trainable_variables[n]) for n, gradient in enumerate(gradients)])
        return loss

    return tf.function(step), lambda: model.variables


def _reassure(done: threading.Event) -> None:
    started = time.monotonic()
    while not done.wait(_REASSURE_EVERY_S):
        _say(f"Still building the graph for the first step ({time.monotonic() - started:.0f} s)")


def _progress_line(step_times: list[float], batch_size: int, loss: float) -> str:
    speeds = [batch_size / seconds for seconds in step_times]
    uncertainty = statistics.pstdev(speeds) / len(speeds) ** 0.5
    median = statistics.median(speeds)
    jitter = _MAD_TO_DEVIATION * statistics.median(abs(speed - median) for speed in speeds)
    mean = batch_size / statistics.mean(step_times)
    return f"{len(speeds)}\timages/sec: {mean:.1f} +/- {uncertainty:.1f} (jitter = {jitter:.1f})\t{loss:.3f}"


def execute(args: argparse.Namespace) -> int:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    try:
        import horovod.tensorflow as hvd
        import tensorflow as tf
    except ImportError as error:
        print("hvd-timeline: error: " + _HOW_TO_INSTALL.format(python=sys.executable, error=error), file=sys.stderr)
        return 2
    hvd.init()
    gpus = tf.config.list_physical_devices("GPU")
    if gpus:
        if 1 < len(gpus) < hvd.local_size():
            print(f"hvd-timeline: error: {hvd.local_size()} ranks on a host with {len(gpus)} GPUs", file=sys.stderr)
            return 2
        gpu = gpus[hvd.local_rank() % len(gpus)]  # a scheduler may show each rank only its own
        tf.config.set_visible_devices(gpu, "GPU")
        tf.config.experimental.set_memory_growth(gpu, True)
    first_step_done = threading.Event()
    if hvd.rank() == 0:
        _say(f"TensorFlow:  {tf.__version__}\nModel:       {args.model}\nDataset:     synthetic")
        _say(f"Batch size:  {args.batch_size * hvd.size()} global\n             {args.batch_size} per device")
        _say(f"Number of {'GPU' if gpus else 'CPU'}s: {hvd.size()}")
        _say("Running warm up: the first step builds the graph, which can take minutes")
        threading.Thread(target=_reassure, args=(first_step_done,), daemon=True).start()
    step, variables = _training_step(tf, hvd, args, bool(gpus))
    step().numpy()
    hvd.broadcast_variables(variables(), root_rank=0)
    first_step_done.set()
    for _ in range(args.num_warmup_batches - 1):
        step().numpy()
    if hvd.rank() == 0:
        _say("Done warm up\nStep\tImg/sec\ttotal_loss")

    step_times, last = [], time.perf_counter()
    for number in range(1, args.num_batches + 1):
        loss = float(step().numpy())  # waits for the device
        now = time.perf_counter()
        step_times.append(now - last)
        last = now
        if hvd.rank() == 0 and (number in (1, args.num_batches) or number % args.display_every == 0):
            _say(_progress_line(step_times, args.batch_size, loss))
    if hvd.rank() == 0:
        total = args.batch_size * hvd.size() / statistics.mean(step_times)
        _say(f"{'-' * 64}\ntotal images/sec: {total:.2f}\n{'-' * 64}")
    return 0


if __name__ == "__main__":
    command_line = argparse.ArgumentParser(description=__doc__)
    add_arguments(command_line)
    sys.exit(execute(command_line.parse_args()))
