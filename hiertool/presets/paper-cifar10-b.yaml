# Config: model B on CIFAR-10 in Table 3 of the B-CNN paper, for `train flat` and `train bcnn`.
data: cifar10
tree: cifar10.yaml
backbone: base-b
heads: dense
train_stages: all
val_fraction: 0 # all training images, the last epoch, no calibration
batch_size: 128
optimizer: sgd
weight_decay: 0
label_smoothing: 0
augment: false
schedule:
  epochs: 60
  lr: {1: 0.003, 42: 0.0005, 52: 0.0001}
  loss_weights:
    1: [0.98, 0.01, 0.01]
    10: [0.10, 0.80, 0.10]
    20: [0.10, 0.20, 0.70]
    30: [0, 0, 1]
