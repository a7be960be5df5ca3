"""Serialization of lessons to files and links."""

from dataclasses import replace

import pytest

import pricing
from pricing.ui.lessons.catalogue import LESSONS
from pricing.ui.lessons.files import Lesson, decode_lesson_text, parse_lesson
from pricing.ui.shared.links import Experiment, Link, decode_link, encode_link

ENV4 = pricing.load_scenario("env4")
HANDWRITTEN_LESSON = """title = "Mine"
question = "Why?"
page = " what IF"
[setup]
scenario = "ENV4"
methods = ["PPO"]
[view]
report = 1
"""


def test_lesson_round_trips_through_toml_and_link():
    experiment = Experiment(ENV4, ("myopic", "own-1234", "mine.py:flat"), 40, 3, frozen=True).with_scenario(
        pricing.with_value(ENV4, ("horizon",), 7)
    )
    link = Link(experiment, Experiment(pricing.load_scenario("rival")), "", {"tab": "regret", "room": "DKJRP"})
    lesson = Lesson.from_link(link, title='μ = "4"', question="$5 or *6*?", answer="One.\nTwo.")
    assert parse_lesson(lesson.to_toml().encode()) == lesson
    assert lesson.link.experiment == replace(experiment, methods=("myopic", "mine.py:flat")) and lesson.link.view == {
        "tab": "regret"
    }
    decoded_link = decode_link(encode_link(lesson.link, {}), {})
    assert decoded_link == lesson.link and decode_lesson_text(decoded_link.lesson) == lesson.text
    assert decode_lesson_text(decoded_link.lesson[:-5]) is None


@pytest.mark.parametrize("name", LESSONS)
def test_bundled_lesson_round_trips_through_toml(name):
    parsed = parse_lesson(LESSONS[name].to_toml().encode())
    assert parsed.text == LESSONS[name].text and replace(parsed.link, lesson=name) == LESSONS[name].link


def test_parse_lesson_accepts_any_case_bom_and_crlf():
    lesson = parse_lesson(b"\xef\xbb\xbf" + HANDWRITTEN_LESSON.replace("\n", "\r\n").encode())
    assert (lesson.text.page, lesson.link.experiment, lesson.link.view) == (
        "What if",
        Experiment(ENV4, ("ppo",)),
        {"report": "1"},
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("question", "questoin", "Did you mean 'question'"),
        ('"Why?"', '" "', "question: should not be empty"),
        ("ENV4", "env9", "setup: Unknown preset"),
        ("PPO", "pop", "Unknown method"),
        ("what IF", "Class", "unknown page"),
        ("report", "scenario", "view.scenario"),
        ("title", "version = 2\ntitle", "newer release"),
        (HANDWRITTEN_LESSON, pricing.to_toml(ENV4), "is a scenario, not a lesson"),
    ],
)
def test_parse_lesson_rejects_invalid_file_with_cause(old, new, message):
    with pytest.raises(pricing.InputError, match=message):
        parse_lesson(HANDWRITTEN_LESSON.replace(old, new).encode())
