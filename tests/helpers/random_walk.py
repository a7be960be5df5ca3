"""A seeded random walk over the app's controls in a browser, checked against `expected_ui.py` at each step."""

import random
import re
import time
from collections import Counter

import pytest
import tomli_w

from pricing.editing.edits import with_new_target
from pricing.editing.presets import UNLISTED_PRESETS, format_preset_label
from pricing.model.files import PAPER_PRESETS
from tests.helpers import browser_driver, expected_ui
from tests.helpers.expected_ui import ButtonGroupOptions, ExpectedState, SelectOptions

TYPOLOGY_NAMES = ("Studio", "Loft & *attic*", "<b>Suite</b>", "Two rooms")


def _parse_number(text):
    return float(text.replace(",", "").replace("−", "-"))


def _matches_expected(actual, expected):
    if isinstance(expected, int | float) and not isinstance(expected, bool):
        return _parse_number(actual) == pytest.approx(expected, rel=1e-5)
    return expected is ... or actual == expected


class RandomWalk:
    def __init__(self, page, seed):
        self.page, self.rng = page, random.Random(seed)
        self.history, self.history_index = [ExpectedState()], 0
        self.state, self.period_counts, self.log = ExpectedState(), Counter(), []
        self.expected_message = ""  # the message that the last step should display

    def run(self, step_count):
        self.wait_until_consistent()
        for _ in range(step_count):
            self.step(self.rng.choice(self.get_available_actions()))

    def step(self, action):
        self.expected_message = ""
        self.log.append(f"{action.__name__} {action() or ''}")
        if self.state != self.history[self.history_index]:
            self.history_index += 1
            self.history[self.history_index :] = [self.state.copy()]
        self.wait_until_consistent()

    def get_available_actions(self):
        state = self.state
        actions = [self.open_menu_page] * 4 + [self.reload_page] + [self.go_back] * 3 * (self.history_index > 0)
        actions += [self.go_forward] * 2 * (self.history_index + 1 < len(self.history))
        actions += [self.open_tab] * 2 * bool(state.tab) + [self.select_random_option] * 2 * bool(
            self._get_select_controls()
        )
        if state.get_sidebar_controls():
            actions += [self.set_number] * 7 + [
                self.toggle_exact_input,
                self.add_entry,
                self.add_entry,
                self.remove_entry,
                self.remove_entry,
            ]
            actions += [self.rename_typology, self.open_preset, self.open_file, self.set_budget, self.set_seed]
            actions += [self.reset_scenario] * (state.fields != state.opened)
        if state.page in ("Explore", "Play", "What if"):
            actions += [self.toggle_method] + [self.toggle_freeze] * ("Fitted DP" in state.methods)
        actions += [self.toggle_baseline] * (state.page == "Explore")
        return actions + [self.play_period] * 6 * (
            state.page == "Play" and self._periods_played < state.fields["horizon"]
        )

    # Assertions

    def wait_until_consistent(self):
        """Poll until the page matches the reference model, and fail after a timeout of 20 seconds."""
        deadline = time.monotonic() + 20
        while True:
            browser_driver.wait_until_idle(self.page, 120)
            if not (mismatches := self.find_mismatches(browser_driver.get_screen_state(self.page))):
                return
            assert time.monotonic() < deadline, "\n".join([*mismatches, "after:", *self.log[-15:]])

    def find_mismatches(self, screen):
        state = self.state
        mismatches = screen["exceptions"] + self._compare_controls(
            screen["sidebar"], state.get_sidebar_controls(), state.get_expander_controls()
        )
        price_controls = {label: ... for label in screen["controls"] if label.startswith("Your price")}
        mismatches += self._compare_controls(screen["controls"], expected_ui.PAGES[state.page](state), price_controls)
        if (screen["title"], screen["tab"]) != (state.page, state.tab):
            mismatches.append(f"{screen['title']}, {screen['tab']} is open, not {state.page}, {state.tab}")
        if self.expected_message not in " ".join(screen["messages"]):
            mismatches.append(f"No message says '{self.expected_message}'")
        if state.page == "Play":
            period_count, horizon = self._periods_played, state.fields["horizon"]
            if (
                period_count
                and screen["scoreboard"][:1] == ["Season over"]
                and set(screen["scoreboard"][1]) <= set("0 +")
            ):
                period_count = self.period_counts[state.scenario.fingerprint, state.seed] = horizon  # sold out
            if screen["scoreboard"][:1] != [
                f"{period_count + 1} of {horizon}" if period_count < horizon else "Season over"
            ]:
                mismatches.append(f"The game is at {screen['scoreboard']} after {period_count} periods")
        return mismatches + (self._compare_cards(screen["cards"]) if state.page == "Explore" else [])

    def _compare_controls(self, actual, controls, optional_controls):
        expected = {label: value for label, value in optional_controls.items() if label in actual}
        for label, value in controls.items():
            if not isinstance(value, SelectOptions):
                expected[label] = value
            elif len(value) > 1:
                selected = value[self.state.index(label, len(value))]
                expected[label] = [selected] if isinstance(value, ButtonGroupOptions) else selected
        return [
            f"{label} shows {actual.get(label)!r}, not {expected.get(label)!r}"
            for label in sorted(actual.keys() | expected.keys())
            if label not in actual or label not in expected or not _matches_expected(actual[label], expected[label])
        ]

    def _compare_cards(self, actual):
        expected = expected_ui.compute_expected_cards(self.state)
        if len(actual) != len(expected):
            return [f"The cards are {actual}, not {list(expected)}"]
        baseline_cards = expected_ui.compute_expected_cards(self.state.baseline) if self.state.baseline else {}
        baseline_evaluations = {_normalize_title(title): result for title, result in baseline_cards.items()}
        return [
            f"The card '{card}' should be {title}'s, with {result and (result.expected_reward, result.probability_met)}"
            for card, (title, result) in zip(actual, expected.items(), strict=True)
            if not card.startswith(f"■ {title} ")
            or not _matches_card(card, result, baseline_evaluations.get(_normalize_title(title)))
        ]

    # Actions, each applied to both the page and the reference model

    def open_menu_page(self):
        self.state.page = self.rng.choice([*expected_ui.PAGES, "Explore", "Explore", "Play"])
        self.page.get_by_role("link", name=self.state.page).click()
        return self.state.page

    def reload_page(self):
        self.page.reload()

    def go_back(self):
        self._navigate_history(-1)

    def go_forward(self):
        self._navigate_history(1)

    def _navigate_history(self, offset):
        self.history_index += offset
        self.state = self.history[self.history_index].copy()
        self.page.evaluate(f"history.go({offset})")
        self.page.wait_for_timeout(300)

    def open_tab(self):
        self._set_view_value(self.state.page, self.rng.randrange(len(expected_ui.TABS[self.state.page])))
        self.page.get_by_role("tab", name=self.state.tab, exact=True).click()
        return self.state.tab

    def _set_view_value(self, label, value):
        label = expected_ui.SHARED_SELECTIONS.get(label, label)
        self.state.view = {
            key: view_value for key, view_value in (self.state.view | {label: value}).items() if view_value
        }

    def _get_select_controls(self):
        controls = self.state.get_sidebar_controls() | expected_ui.PAGES[self.state.page](self.state)
        return {
            label: value for label, value in controls.items() if isinstance(value, SelectOptions) and len(value) > 1
        }

    def select_random_option(self):
        label, options = self.rng.choice(sorted(self._get_select_controls().items()))
        index = self.rng.choice([i for i in range(len(options)) if i != self.state.index(label, len(options))])
        (
            browser_driver.select_button_option
            if isinstance(options, ButtonGroupOptions)
            else browser_driver.select_dropdown_option
        )(self.page, label, options[index])
        self._set_view_value(label, index)
        return f"{label}: {options[index]}"

    def toggle_exact_input(self):
        browser_driver.click_toggle(self.page, "Type exact values")
        self._set_view_value("Type exact values", not self.state.view.get("Type exact values"))

    def set_number(self):
        label, (entry, key) = self.rng.choice(sorted(self.state.get_slider_bindings().items()))
        if self.state.view.get("Type exact values"):
            extreme_value = {
                "penalty": 50,
                "alpha": 4.9,
                "revenue": 31.5,
                "horizon": max(14, self.state.fields["horizon"]),
                "period": 9,
                "inventory": 7,
            }.get(key, 1.25)
            value = self.rng.choice([extreme_value, extreme_value, extreme_value if key == "horizon" else 3, -2])
            browser_driver.fill_input(self.page, label, value)
        else:
            limits = browser_driver.get_slider_range(self.page, label)
            # A large horizon or inventory would only slow the test down.
            # The season stays long enough for its targets. `test_live.py` checks how a shorter one moves them.
            last_period = max((target["period"] for target in self.state.targets), default=0)
            min_fraction = min(0.1 + last_period / float(limits[1]), 0.9) if key == "horizon" else 0.05
            fraction = self.rng.uniform(
                min_fraction, max(min_fraction, 0.55 if key in ("horizon", "inventory") else 0.95)
            )
            value = _parse_number(browser_driver.drag_slider(self.page, label, fraction))
            browser_driver.wait_until_idle(self.page, 150)
            assert browser_driver.get_slider_range(self.page, label) == limits, (
                f"The range of {label} moved under a drag"
            )
        self._apply_edit(entry, key, int(value) if key in ("horizon", "inventory", "period") else float(value))
        return f"{label} = {value}"

    def _apply_edit(self, entry, key, value):
        targets = self.state.targets
        occupied_periods = [target["period"] for target in targets if target is not entry]
        if value < 0 and not (key == "growth" and value >= -1):
            self.expected_message = "should be greater"
        elif key == "period" and (value in occupied_periods or value > self.state.fields["horizon"]):
            self.expected_message = "period: "
        else:
            entry[key] = value

    def set_budget(self):
        self.state.episodes = int(
            _parse_number(browser_driver.drag_slider(self.page, "Data budget (episodes)", self.rng.uniform(0.3, 0.8)))
        )
        return self.state.episodes

    def set_seed(self):
        self.state.seed = self.rng.randrange(3)
        browser_driver.fill_input(self.page, "Seed", self.state.seed)

    def _click_button(self, target):
        """Click `target` once, or double-click it fast or slowly. Each must count as one activation."""
        # Without this delay, a click at the previous click's position would register as a double click.
        self.page.wait_for_timeout(500)
        interval_ms = self.rng.choice([None, 40, 350])
        target.click() if interval_ms is None else browser_driver.double_click(self.page, target, interval_ms)
        return f"(gap {interval_ms})"

    def add_entry(self):
        state = self.state
        if self.rng.random() < 0.5 and len(state.labels) < 3:
            new_typology = {key: value for key, value in state.copy().typology.items() if key != "name"}
            state.fields["typology"].append(new_typology)
            self._set_view_value("Product to edit", len(state.labels) - 1)
            return "typology " + self._click_button(browser_driver.find_button(self.page, "Add product"))
        if len(state.targets) < min(3, state.fields["horizon"]):
            state.fields["target"] = [*state.targets, with_new_target(state.scenario).targets[-1].model_dump()]
            self._set_view_value("Target to edit", len(state.targets) - 1)
            return "target " + self._click_button(browser_driver.find_button(self.page, "Add target"))
        return None

    def remove_entry(self):
        button_index, (section, label, min_count) = self.rng.choice(
            list(enumerate([("target", "Target to edit", 0), ("typology", "Product to edit", 1)]))
        )
        entries = self.state.fields.get(section, [])
        if len(entries) <= min_count:
            return None
        index = self.state.index(label, len(entries))
        del entries[index]
        if not entries:
            del self.state.fields[section]
        self._set_view_value(label, max(index - 1, 0))
        buttons = self.page.get_by_test_id("stSidebar").get_by_role("button", name=re.compile(r"Remove$"))
        return f"{section} " + self._click_button(buttons.nth(button_index))

    def rename_typology(self):
        name = self.rng.choice([name for name in TYPOLOGY_NAMES if name not in self.state.labels])
        browser_driver.open_expander(self.page, "Prices, form of demand")
        browser_driver.fill_input(self.page, "Product name", name)
        self.state.typology["name"] = name
        return name

    def _set_opened_scenario(self, fields):
        self.state.fields = fields
        self.state.opened = self.state.copy().fields

    def open_preset(self):
        names = [name for name in PAPER_PRESETS if name not in UNLISTED_PRESETS]
        name = self.rng.choice([name for name in names if expected_ui.load_preset_fields(name) != self.state.opened])
        self._set_opened_scenario(expected_ui.load_preset_fields(name))
        browser_driver.select_dropdown_option(self.page, "Scenario", format_preset_label(name))
        return name

    def open_file(self):
        browser_driver.open_expander(self.page, "Save, open and share")
        fields = expected_ui.load_preset_fields(self.rng.choice(["env2", "env4"])) | {
            "name": "Mine",
            "horizon": self.rng.choice([8, 12, -1]),
        }
        fields["target"][0] |= {"revenue": 4.5, "penalty": 35.0}
        fields["typology"][0] |= {"inventory": 4}
        browser_driver.upload_file(self.page, "mine.toml", tomli_w.dumps(fields).encode(), "Open a scenario")
        self.page.wait_for_timeout(300)
        if fields["horizon"] < 0:
            self.expected_message = "mine.toml is not opened"
        else:
            self._set_opened_scenario(fields)
        return fields["horizon"]

    def reset_scenario(self):
        self._set_opened_scenario(self.state.opened)
        return self._click_button(browser_driver.find_button(self.page.get_by_test_id("stSidebar"), "Reset"))

    def toggle_method(self):
        title, methods = self.rng.choice(list(expected_ui.METHOD_NAMES_BY_TITLE)), self.state.methods
        methods.remove(title) if title in methods else methods.append(title)
        browser_driver.select_button_option(self.page, "Methods", title)
        return title

    def toggle_freeze(self):
        self.state.frozen = not self.state.frozen
        click = browser_driver.click_toggle if self.state.page == "Play" else browser_driver.click_option
        click(self.page, "Freeze Fitted DP")

    def toggle_baseline(self):
        previous_baseline = self.state.baseline
        self.state.baseline = None if previous_baseline else self.state.copy()
        with browser_driver.open_popover(self.page, "options"):
            return self._click_button(
                browser_driver.find_button(self.page, "Unpin" if previous_baseline else "Pin baseline")
            )

    @property
    def _periods_played(self):
        return self.period_counts[self.state.scenario.fingerprint, self.state.seed]

    def play_period(self):
        self.period_counts[self.state.scenario.fingerprint, self.state.seed] += 1
        return self._click_button(
            browser_driver.find_button(self.page.get_by_test_id("stMain"), self.rng.choice(["Sell in period", "Step"]))
        )


def _normalize_title(title):
    return title.removeprefix("Frozen ").replace("Approximate DP", "Optimal")


def _matches_card(card, evaluation, baseline):
    reward_match = re.search(r"reward (\S+)(?: ± \S+)?(?: Δ (\S+))?", card)
    if evaluation is None or reward_match is None:
        return evaluation is None and reward_match is None
    # A card estimates a simulated reward by pairing it with DP's, which shifts it within the sampling error.
    tolerance = 0.0051 + 3 * evaluation.margin
    probabilities = [float(percentage) / 100 for percentage in re.findall(r"(?:targets?|/) ([\d.]+)%", card)]
    expected_delta = baseline and pytest.approx(
        evaluation.expected_reward - baseline.expected_reward, abs=2 * tolerance + 3 * baseline.margin
    )
    return (
        _parse_number(reward_match[1]) == pytest.approx(evaluation.expected_reward, abs=tolerance)
        and probabilities == pytest.approx(evaluation.probability_met, abs=0.00051)
        and (reward_match[2] and _parse_number(reward_match[2])) == expected_delta
    )
