"""The rates that training benchmarks and frameworks print for a whole run, or for a whole epoch."""

from __future__ import annotations

import re
import statistics
from dataclasses import replace

from ....core.context import PER_RANK, Throughput
from ...facts import Kind, LogFacts
from ...line import Line
from ...parser import Parser
from ...steps.formats import Format
from ...steps.rows import Row
from ...steps.series import Series
from .samples import MOST_SAMPLES, NUMBER, Samples

_TF_CNN = re.compile(rf"total images/sec: {NUMBER}")
_EVALUATION = re.compile(r"Mode: +(?:BenchmarkMode\.EVAL|evaluation)\s*$")
_HOROVOD_TOTAL = re.compile(rf"Total img/sec on (\d{{1,7}}) [GC]PU\(s\): {NUMBER}")
_HOROVOD_ITERATION = re.compile(rf"Iter #\d+: {NUMBER} img/sec per [GC]PU")
_HOROVOD_SIZE = re.compile(r"Number of [GC]PUs: ([1-9]\d{0,6})\s*$")
_HUGGING_FACE = re.compile(rf"\btrain_samples_per_second['\"]?\s*[:=]\s*'?{NUMBER}")
_HUGGING_FACE_STEPS = re.compile(rf"\btrain_steps_per_second['\"]?\s*[:=]\s*'?{NUMBER}")
# The line that ends an epoch. One that is still running has a smaller count.
_KERAS = re.compile(r"(?<!\d)(\d{1,9})/\1 [^/]{0,80}?(\d{1,7})s (?:.*?(?<!\d)(\d{1,7})(s|ms|us)/step)?")
_SECONDS = {"s": 1, "ms": 1e-3, "us": 1e-6}
_KERAS_EPOCH = re.compile(r"Epoch (\d{1,9})/\d+")
_KERAS_EPOCHS = Format(name="Keras", words=[], covers="interval")


class TrainingParser(Parser):
    WORDS = (
        *("total images/sec", "Mode: ", "img/sec", "Number of GPUs", "Number of CPUs"),
        *("train_samples_per_second", "train_steps_per_second", "s/step", "s - loss", "Epoch "),
    )

    def __init__(self, facts: LogFacts) -> None:
        super().__init__(facts)
        self._tf_cnn, self._horovod_total, self._horovod_iteration = Samples(), Samples(), Samples()
        self._hugging_face, self._hugging_face_steps, self._keras = Samples(), Samples(), Samples()
        self._keras_epochs: Series | None = None
        self._is_evaluation = False
        self._horovod_ranks: int | None = None
        self._keras_steps: int | None = None  # of an epoch of training
        self._keras_epoch = 0

    def read(self, line: Line) -> None:
        text = line.text
        if "/sec" in text or "Number of" in text:
            self._read_benchmark(line)
        elif "s/step" in text or "s - loss" in text:
            self._read_keras(line)
        elif "_per_second" in text:
            for pattern, samples in (
                (_HUGGING_FACE, self._hugging_face),
                (_HUGGING_FACE_STEPS, self._hugging_face_steps),
            ):
                if match := pattern.search(text):
                    samples.add(float(match[1]))
        elif _EVALUATION.search(text):
            self._is_evaluation = True
        elif match := _KERAS_EPOCH.match(text):
            self._keras_epoch = int(match[1])

    def _read_benchmark(self, line: Line) -> None:
        for value in _TF_CNN.findall(line.text):  # every rank prints the whole job's total
            self._tf_cnn.add(float(value))
        if match := _HOROVOD_TOTAL.search(line.text):
            self._horovod_total.add(float(match[2]))
            self.facts.note(Kind.WORLD, line, value=match[1])
            self.facts.note(Kind.RANK_ZERO, line, value=line.stream)
        elif match := _HOROVOD_ITERATION.search(line.text):
            self._horovod_iteration.add(float(match[1]))
        elif match := _HOROVOD_SIZE.search(line.text):
            self._horovod_ranks = int(match[1])

    def _read_keras(self, line: Line) -> None:
        """`evaluate` prints such lines too. So only those count that have as many steps as the first epoch."""
        text = line.text
        if not self._keras_epoch or "loss" not in text or "ETA" in text or not (match := _KERAS.search(text)):
            return
        steps, epoch_s, step_time = int(match[1]), int(match[2]), int(match[3] or 0)
        self._keras_steps = self._keras_steps or steps
        # Both times are rounded to whole numbers, so the larger number is the more exact one.
        step_s = epoch_s / steps if steps and epoch_s > step_time else step_time * _SECONDS[match[4] or "s"]
        if steps == self._keras_steps and step_s:
            self._keras.add(1 / step_s)
            self._note_the_epoch(line, steps, step_s)

    def _note_the_epoch(self, line: Line, steps: int, step_s: float) -> None:
        """Each rank may print it."""
        epochs = self._keras_epochs = self._keras_epochs or Series(_KERAS_EPOCHS, line.shortened())
        if len(epochs) < MOST_SAMPLES:
            epochs.cells.extend(Row(step=self._keras_epoch * steps, time=step_s))

    def finish(self) -> None:
        self.facts.throughput = self.facts.throughput or self._best()
        if self._keras_epochs:
            self.facts.steps, _ = self._keras_epochs.read()

    def _of_the_trainer(self) -> Throughput | None:
        found, rates = (
            self._hugging_face.throughput("samples/s", "Hugging Face's Trainer"),
            self._hugging_face_steps.values,
        )
        step_ms = 1e3 / statistics.median(rates) if rates and all(rates) else None
        return found and replace(found, is_running_mean=True, step_ms=step_ms)

    def _best(self) -> Throughput | None:
        ranks = self._horovod_ranks
        if len(self._keras.values) > 1:
            del self._keras.values[0]  # the first epoch also builds the graph
        return (
            self._tf_cnn.throughput("images/s" + (PER_RANK if self._is_evaluation else ""), "tf_cnn_benchmarks")
            or self._horovod_total.throughput("images/s", "Horovod's synthetic benchmark")
            or self._horovod_iteration.throughput(
                "images/s" + ("" if ranks else PER_RANK), "Horovod's synthetic benchmark, before its total", ranks or 1
            )
            or self._of_the_trainer()
            or self._keras.throughput("steps/s" + PER_RANK, "Keras")
        )
