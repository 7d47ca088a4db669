# Tree: MNIST's digits in five pairs, from Figure 4 of the B-CNN paper as given by Noor et al.
data: mnist
levels: [pair, digit]
tree:
  digits_0_6: [0, 6]
  digits_2_8: [2, 8]
  digits_1_7: [1, 7]
  digits_4_9: [4, 9]
  digits_3_5: [3, 5]
