name: "semantickitti"
ignore: [0, 1, 52, 99]
classes:
  - {"name": "car", "ids": [10, 252], "color": [100, 150, 245], "thing": true, "common": true}
  - {"name": "bicycle", "ids": [11], "color": [100, 230, 245], "thing": true}
  - {"name": "motorcycle", "ids": [15], "color": [30, 60, 150], "thing": true}
  - {"name": "truck", "ids": [18, 258], "color": [80, 30, 180], "thing": true}
  - {"name": "other-vehicle", "ids": [20, 13, 16, 256, 257, 259], "color": [0, 0, 255], "thing": true}
  - {"name": "person", "ids": [30, 254], "color": [255, 30, 30], "thing": true}
  - {"name": "bicyclist", "ids": [31, 253], "color": [255, 40, 200], "thing": true}
  - {"name": "motorcyclist", "ids": [32, 255], "color": [150, 30, 90], "thing": true}
  - {"name": "road", "ids": [40, 60], "color": [255, 0, 255], "ground": true}
  - {"name": "parking", "ids": [44], "color": [255, 150, 255], "ground": true}
  - {"name": "sidewalk", "ids": [48], "color": [75, 0, 75], "ground": true}
  - {"name": "other-ground", "ids": [49], "color": [175, 0, 75], "ground": true}
  - {"name": "building", "ids": [50], "color": [255, 200, 0]}
  - {"name": "fence", "ids": [51], "color": [255, 120, 50]}
  - {"name": "vegetation", "ids": [70], "color": [0, 175, 0]}
  - {"name": "trunk", "ids": [71], "color": [135, 60, 0], "thing": true, "fixed": true}
  - {"name": "terrain", "ids": [72], "color": [150, 240, 80], "ground": true}
  - {"name": "pole", "ids": [80], "color": [255, 240, 150], "thing": true, "fixed": true}
  - {"name": "traffic-sign", "ids": [81], "color": [255, 0, 0], "thing": true, "fixed": true}
