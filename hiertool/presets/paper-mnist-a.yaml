# Config: model A on MNIST in Table 3 of the B-CNN paper, for `train flat` and `train bcnn`.
data: mnist
tree: mnist.yaml
backbone: base-a
heads: dense
train_stages: all
val_fraction: 0 # all training images, the last epoch, no calibration
batch_size: 128
optimizer: sgd
weight_decay: 0
label_smoothing: 0
augment: false
schedule:
  epochs: 40
  lr: {1: 0.01, 28: 0.002, 35: 0.0004}
  loss_weights:
    1: [0.98, 0.02]
    12: [0.60, 0.40]
    18: [0.20, 0.80]
    22: [0, 1]
