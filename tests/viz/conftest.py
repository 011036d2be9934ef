import re
import xml.etree.ElementTree as ElementTree

import numpy as np
import pytest


def read_marks(plot):
    """Read each mark back from the SVG, as points in the plot's own units."""
    area = ElementTree.fromstring(plot.html()).find("svg/svg")
    size = np.array(area.get("viewBox").split()[2:], dtype=float)
    corner, span = np.array([plot.x[0], plot.y[1]]), np.array([np.ptp(plot.x), -np.ptp(plot.y)])
    for path in area.iter("path"):
        steps = np.array(re.findall(r"[ml](-?\d+) (-?\d+)", path.get("d")), dtype=float)
        yield corner + span * steps.reshape(-1, 2).cumsum(axis=0) / size


@pytest.fixture
def marks():
    return read_marks
