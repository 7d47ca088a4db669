# Config: model B on CIFAR-100 in Table 3 of the B-CNN paper, for `train flat` and `train bcnn`.
data: cifar100
tree: cifar100.yaml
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
  epochs: 80
  lr: {1: 0.001, 55: 0.0002, 70: 0.00005}
  loss_weights:
    1: [0.98, 0.01, 0.01]
    15: [0.10, 0.80, 0.10]
    25: [0.10, 0.20, 0.70]
    35: [0, 0, 1]
