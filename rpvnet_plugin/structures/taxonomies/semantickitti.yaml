name: semantickitti
ignore: [0, 1, 52, 99]  # unlabeled, outlier, other-structure, other-object
classes:
  car: {ids: [10, 252], color: [100, 150, 245]}
  bicycle: {ids: [11], color: [100, 230, 245]}
  motorcycle: {ids: [15], color: [30, 60, 150]}
  truck: {ids: [18, 258], color: [80, 30, 180]}
  other-vehicle: {ids: [20, 13, 16, 256, 257, 259], color: [0, 0, 255]}
  person: {ids: [30, 254], color: [255, 30, 30]}
  bicyclist: {ids: [31, 253], color: [255, 40, 200]}
  motorcyclist: {ids: [32, 255], color: [150, 30, 90]}
  road: {ids: [40, 60], color: [255, 0, 255]}
  parking: {ids: [44], color: [255, 150, 255]}
  sidewalk: {ids: [48], color: [75, 0, 75]}
  other-ground: {ids: [49], color: [175, 0, 75]}
  building: {ids: [50], color: [255, 200, 0]}
  fence: {ids: [51], color: [255, 120, 50]}
  vegetation: {ids: [70], color: [0, 175, 0]}
  trunk: {ids: [71], color: [135, 60, 0]}
  terrain: {ids: [72], color: [150, 240, 80]}
  pole: {ids: [80], color: [255, 240, 150]}
  traffic-sign: {ids: [81], color: [255, 0, 0]}
