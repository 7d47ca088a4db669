# Schedule: the fixed, even loss weights of the B-CNN paper's Figure 3.
epochs: 60
loss_weights:
  1: [0.33, 0.33, 0.34]
