# Tree: CIFAR-100 in 2 / 4 / 8 / 20 / 100 classes, the tree used to report mistake severity. The top names are ours.
data: cifar100
levels: [realm, domain, category, superclass, class]
tree:
  living:
    animals:
      land_mammals:
        large_carnivores: [bear, leopard, lion, tiger, wolf]
        large_omnivores_and_herbivores: [camel, cattle, chimpanzee, elephant, kangaroo]
        medium_mammals: [fox, porcupine, possum, raccoon, skunk]
        people: [baby, boy, girl, man, woman]
        small_mammals: [hamster, mouse, rabbit, shrew, squirrel]
      other_land_animals:
        insects: [bee, beetle, butterfly, caterpillar, cockroach]
        non-insect_invertebrates: [crab, lobster, snail, spider, worm]
        reptiles: [crocodile, dinosaur, lizard, snake, turtle]
      aquatic_animals:
        aquatic_mammals: [beaver, dolphin, otter, seal, whale]
        fish: [aquarium_fish, flatfish, ray, shark, trout]
    plants:
      plants:
        flowers: [orchid, poppy, rose, sunflower, tulip]
        fruit_and_vegetables: [apple, mushroom, orange, pear, sweet_pepper]
        trees: [maple_tree, oak_tree, palm_tree, pine_tree, willow_tree]
  non-living:
    artificial:
      household:
        food_containers: [bottle, bowl, can, cup, plate]
        household_electrical_devices: [clock, keyboard, lamp, telephone, television]
        household_furniture: [bed, chair, couch, table, wardrobe]
      structures:
        large_man-made_outdoor_things: [bridge, castle, house, road, skyscraper]
      vehicles:
        vehicles_1: [bicycle, bus, motorcycle, pickup_truck, train]
        vehicles_2: [lawn_mower, rocket, streetcar, tank, tractor]
    natural:
      scenes:
        large_natural_outdoor_scenes: [cloud, forest, mountain, plain, sea]
