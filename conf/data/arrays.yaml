name: arrays
path: null
test_path: null
test_fraction: null
label: null
