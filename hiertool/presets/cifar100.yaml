# Tree: CIFAR-100 in 8 / 20 / 100 classes, as in the B-CNN paper. The top names are ours.
data: cifar100
levels: [category, superclass, class]
tree:
  aquatic_animals:
    aquatic_mammals: [beaver, dolphin, otter, seal, whale]
    fish: [aquarium_fish, flatfish, ray, shark, trout]
  plants:
    flowers: [orchid, poppy, rose, sunflower, tulip]
    fruit_and_vegetables: [apple, mushroom, orange, pear, sweet_pepper]
    trees: [maple_tree, oak_tree, palm_tree, pine_tree, willow_tree]
  household_objects:
    food_containers: [bottle, bowl, can, cup, plate]
    household_electrical_devices: [clock, keyboard, lamp, telephone, television]
    household_furniture: [bed, chair, couch, table, wardrobe]
  invertebrates:
    insects: [bee, beetle, butterfly, caterpillar, cockroach]
    non-insect_invertebrates: [crab, lobster, snail, spider, worm]
  land_animals:
    large_carnivores: [bear, leopard, lion, tiger, wolf]
    large_omnivores_and_herbivores: [camel, cattle, chimpanzee, elephant, kangaroo]
    medium_mammals: [fox, porcupine, possum, raccoon, skunk]
    reptiles: [crocodile, dinosaur, lizard, snake, turtle]
    small_mammals: [hamster, mouse, rabbit, shrew, squirrel]
  outdoor_scenes:
    large_man-made_outdoor_things: [bridge, castle, house, road, skyscraper]
    large_natural_outdoor_scenes: [cloud, forest, mountain, plain, sea]
  humans:
    people: [baby, boy, girl, man, woman]
  vehicles:
    vehicles_1: [bicycle, bus, motorcycle, pickup_truck, train]
    vehicles_2: [lawn_mower, rocket, streetcar, tank, tractor]
