import numpy as np
import pytest
import torch

from sgai.data.batches import Augmentation


@pytest.mark.parametrize(("kind", "n_variants"), [("flip", 2), ("crop", 15), ("flip_crop", 30)])
def test_each_image_is_a_crop_of_its_padded_self_or_its_mirror_image(kind, n_variants):
    random, augment = np.random.default_rng(0), Augmentation(kind, (3, 16, 8))
    images = random.random((300, 3, 16, 8))
    draws = augment.draw(len(images), random)
    assert len(draws.unique(dim=0)) == n_variants
    results = augment(torch.tensor(images).flatten(1), draws).view(images.shape)
    for image, result, (down, right, is_mirrored) in zip(images, results, draws, strict=True):
        padded = np.pad(image, [(0, 0), (2, 2), (1, 1)], mode="edge")
        crop = padded[:, 2 + down : 18 + down, 1 + right : 9 + right]
        np.testing.assert_array_equal(result, crop[..., ::-1] if is_mirrored else crop)
