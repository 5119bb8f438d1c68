name: folder
path: null
test_path: null
test_fraction: null
size: null
