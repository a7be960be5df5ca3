"""Text extraction from a rendered chart."""

from xml.etree import ElementTree


def extract_svg_text(svg):
    return " ".join(" ".join(ElementTree.fromstring(svg).itertext()).split())
