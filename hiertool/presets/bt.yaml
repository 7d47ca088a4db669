# Schedule: B-CNN's branch training for a tree of three levels.
epochs: 60 # another --epochs moves the switches in proportion
loss_weights: # coarse to fine, from the start of each epoch
  1: [0.98, 0.01, 0.01]
  10: [0.10, 0.80, 0.10]
  20: [0.10, 0.20, 0.70]
  30: [0, 0, 1]
