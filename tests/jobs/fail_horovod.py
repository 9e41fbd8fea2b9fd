"""Real Horovod with Keras. Rank 1 fails in the way that the argument names. Each epoch's true time is printed."""

import os
import signal
import sys
import time

import horovod.tensorflow.keras as hvd
import numpy as np
import tensorflow as tf

FAULT, STEPS = sys.argv[1], 10


class Trouble(tf.keras.callbacks.Callback):
    def on_epoch_begin(self, epoch, logs=None):
        self.began = time.perf_counter()
        if epoch == 2 and FAULT == "shapes":
            hvd.allreduce(np.ones(3 + hvd.rank(), np.float32), name="metric")
        if epoch == 2 and hvd.rank() == 1 and FAULT == "exception":
            raise KeyError("label")
        if epoch == 2 and hvd.rank() == 1 and FAULT.startswith("SIG"):
            os.kill(os.getpid(), signal.Signals[FAULT])

    def on_train_batch_end(self, batch, logs=None):
        time.sleep(0.05)
        if batch == STEPS - 1:
            print(f"\nby the clock: {STEPS / (time.perf_counter() - self.began)}", flush=True)


hvd.init()
model = tf.keras.Sequential([tf.keras.layers.Dense(8)])
model.compile(hvd.DistributedOptimizer(tf.keras.optimizers.legacy.SGD()), "mse")
data = np.ones((STEPS, 8), np.float32)
model.fit(data, data, batch_size=1, epochs=5, callbacks=[Trouble()], verbose=2 * (hvd.rank() == 0))
