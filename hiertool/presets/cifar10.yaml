# Tree: CIFAR-10 in 2 / 7 / 10 classes, from Figure 2 of the B-CNN paper.
data: cifar10
levels: [realm, kind, class]
tree:
  transport:
    sky: [airplane]
    water: [ship]
    road: [automobile, truck]
  animal:
    bird: [bird]
    reptile: [frog]
    pet: [cat, dog]
    medium_animal: [deer, horse]
