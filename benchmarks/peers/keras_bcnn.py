"""B-CNN B in Keras 3 `fit`. KERAS_BACKEND picks the backend; JAX is the faster on a GPU."""

import sys
import time

import keras
from keras import layers
from paper_recipe import BATCH_SIZE, BLOCK_TO_HEAD, WIDTHS, load, norm_momentum, report, settings_at

epochs = int(sys.argv[2])
keras.mixed_precision.set_global_policy(sys.argv[3])
(x_train, y_train), (x_test, y_test) = load(sys.argv[1])
momentum = 1 - norm_momentum(len(x_train), epochs)

x = inputs = keras.Input((32, 32, 3))
outputs = []
for block, width in enumerate(WIDTHS):
    for _ in range(2):
        x = layers.BatchNormalization(momentum=momentum)(layers.Conv2D(width, 3, padding="same", activation="relu")(x))
    x = layers.MaxPooling2D()(x)
    if block in BLOCK_TO_HEAD:
        (hidden, classes), head = BLOCK_TO_HEAD[block], layers.Flatten()(x)
        for _ in range(2):
            head = layers.Dropout(0.5)(
                layers.BatchNormalization(momentum=momentum)(layers.Dense(hidden, activation="relu")(head))
            )
        outputs.append(layers.Dense(classes, dtype="float32")(head))


class Weighted(keras.Model):
    """The loss weights are a variable of the model, so that they can change without compiling again."""

    def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
        losses = [
            keras.losses.sparse_categorical_crossentropy(y[:, k], z, from_logits=True) for k, z in enumerate(y_pred)
        ]
        return keras.ops.sum(self.level_weights * keras.ops.mean(keras.ops.stack(losses), axis=1))


class Schedule(keras.callbacks.Callback):
    current = None

    def on_epoch_begin(self, epoch, logs=None):
        self.epoch, self.start = epoch, time.perf_counter()
        self.switch(0)

    def switch(self, batch, logs=None):
        if (wanted := settings_at((self.epoch + batch / self.params["steps"]) / epochs)) != self.current:
            self.current = rate, weights = wanted
            model.optimizer.learning_rate.assign(rate)
            model.level_weights.assign(weights)

    if epochs != 60:  # only a shortened run switches inside an epoch
        on_train_batch_begin = switch

    def on_test_begin(self, logs=None):
        seconds.append(time.perf_counter() - self.start)


model, seconds = Weighted(inputs, outputs), []
model._tracker.unlock()
model.level_weights = model.add_weight((3,), "ones", "float32", trainable=False, autocast=False)
model.compile(keras.optimizers.SGD(momentum=0.9, nesterov=True))
model.fit(
    x_train, y_train, BATCH_SIZE, epochs, 0, [Schedule()], validation_data=(x_test, y_test), validation_batch_size=512
)
report(len(x_train), seconds, (model.predict(x_test, 512, 0)[-1].argmax(1) == y_test[:, -1]).mean())
