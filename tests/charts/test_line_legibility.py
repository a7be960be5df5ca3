"""Line charts keep labels outside the lines' area, and methods' colours distinct."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest

from pricing.charts.lines import KEY_Y, PERIOD_AXIS, AxisConfig, build_line_chart
from pricing.charts.palette import APPROXIMATE_DP_COLOUR
from pricing.methods.registry import METHODS

# Normal vision, protanopia, deuteranopia and tritanopia in linear RGB (Machado et al., 2009).
VISION_MATRICES = np.array(
    [
        np.eye(3),
        [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
        [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
        [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
    ]
)
RGB_TO_LMS = np.array([[0.4122, 0.5363, 0.0514], [0.2119, 0.6807, 0.1074], [0.0883, 0.2817, 0.6300]])
LMS_TO_OKLAB = np.array([[0.2105, 0.7936, -0.0041], [1.9780, -2.4286, 0.4506], [0.0259, 0.7828, -0.8087]])
COLOURS = {name: method.colour for name, method in METHODS.items()} | {"approximate": APPROXIMATE_DP_COLOUR}


def convert_to_linear_rgb(colour):
    channels = np.array(list(bytes.fromhex(colour[1:]))) / 255
    return np.where(channels <= 0.04045, channels / 12.92, ((channels + 0.055) / 1.055) ** 2.4)


def convert_to_oklab(colour):
    return np.cbrt(np.clip(VISION_MATRICES @ convert_to_linear_rgb(colour), 0, 1) @ RGB_TO_LMS.T) @ LMS_TO_OKLAB.T


@pytest.mark.parametrize(
    ("names", "min_distance"),
    [
        (["optimal", "fitted-dp", "fixed-price", "myopic", "dqn", "a2c", "ppo"], 0.08),
        (["optimal", "approximate", "fitted-dp", "decomposed-dp", "dqn", "a2c", "ppo", "hybrid"], 0.05),
        (list(COLOURS), 0.035),
    ],
)
def test_method_colours_differ_under_colour_blindness(names, min_distance):
    for pair in combinations(names, 2):
        first, second = (convert_to_oklab(COLOURS[name]) for name in pair)
        assert np.linalg.norm(first - second, axis=1).min() > min_distance, pair


def test_method_colours_contrast_with_both_backgrounds():
    for colour in COLOURS.values():
        white, line, dark = (
            convert_to_linear_rgb(hex_colour) @ [0.2126, 0.7152, 0.0722] + 0.05
            for hex_colour in ("#ffffff", colour, "#0e1117")
        )
        assert min(white / line, line / dark) > 2, colour


def test_labels_are_data_and_lie_above_the_plot():
    def build_spec(value):
        rows = pd.DataFrame({"method": "A", "period": [1, 2], "mean": value, "label": f"{value}"})
        y = AxisConfig("mean", "Mean")
        return build_line_chart(rows, PERIOD_AXIS, y, (("A", "red"),), levels=rows, flags=rows).spec

    spec = build_spec(1.0)
    assert spec is build_spec(2.0)
    assert [layer["mark"]["y"] for layer in spec["layer"] if layer["mark"]["type"] == "text"] == [KEY_Y, KEY_Y]


def test_adjacent_outliers_get_one_label():
    values = {"A": [15.0] * 11, "B": [-50.0] + [14.0] * 10, "C": [14.0, -40.0] + [14.0] * 9}
    rows = pd.DataFrame(values).rename_axis("period").reset_index().melt("period", var_name="method")
    colours = tuple((name, "red") for name in values)
    figure = build_line_chart(rows, PERIOD_AXIS, AxisConfig("value", "Value", clip_outliers=True), colours)
    assert figure.tables["under"]["label"].map(bool).tolist() == [True, False]
