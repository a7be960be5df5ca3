"""Classroom rooms: game rules, persistence, grading and the access control of the HTTP endpoints."""

import io
import json
import re
import sqlite3
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import cache
from http.cookiejar import CookieJar
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import poisson

import pricing
from pricing.game.classroom import review, screen, setup
from pricing.game.classroom import room as room_module
from pricing.game.classroom.grading import build_ranking, compute_rank_keys, snapshot_players
from pricing.game.classroom.rooms import MAX_WRONG_CODES, Rooms
from pricing.game.classroom.setup import Settings
from pricing.game.debrief import build_debrief
from pricing.model.files import PRESETS
from pricing.model.formatting import NumberFormatter
from tests.helpers.browser_driver import CLASS_COMMAND, get_host_url, run_app_server
from tests.helpers.sales_logs import fit_test_log

ENV1 = pricing.load_scenario("env1")


@pytest.fixture
def rooms(tmp_path, monkeypatch):
    monkeypatch.setattr("secrets.randbits", lambda _: 7)
    with closing(Rooms(tmp_path / "rooms")) as room_registry:
        yield room_registry


@pytest.fixture
def mock_clock(monkeypatch):
    seconds = [0.0]
    monkeypatch.setattr(room_module, "time", SimpleNamespace(monotonic=lambda: seconds[0]))
    return seconds


def start_room(rooms, names=("Ada", "Bo"), scenario=ENV1, **settings):
    code = rooms.create_room(scenario, Settings(varied=False, **settings))
    with rooms.lock_room(code) as room:
        players = [room.find_player(room.join_player(name)) for name in names]
        room.set_phase("playing")
    return room, *players


def get_price_indices(player):
    return [turn.action[0, 0] for game in player.games for turn in game.turns]


def grade_room(rooms, room):
    players, grader = snapshot_players(room), rooms.get_grader(room)
    grader.grade_seasons(players, wait=True)
    return players, grader


def test_moves_are_idempotent_and_players_share_demand_draws(rooms):
    room, ada, bo = start_room(rooms)
    for turn in range(10):
        for player, submitted_turn in ((ada, turn), (ada, turn), (ada, turn + 1), (bo, turn)):
            room.submit_move(player, submitted_turn, [8])
        assert ada.turn_count == bo.turn_count == room.turn == turn + 1
    assert ada.rewards == bo.rewards and ada.rewards[-1] > 0


def test_timeout_ends_turn_and_missed_turn_repeats_last_price(rooms, mock_clock):
    room, ada, bo = start_room(rooms, seconds=20)
    room.submit_move(ada, 0, [13])
    mock_clock[0] = 21
    room.submit_move(bo, 0, [3])  # after the deadline
    mock_clock[0] = 26
    room.set_phase("paused")
    mock_clock[0] = 500
    room.end_turn_if_due()
    assert (room.turn, get_price_indices(bo)) == (1, [ENV1.dynamics.price_counts[0] // 2])
    room.set_phase("playing")
    assert room.seconds_left == 15
    mock_clock[0] = 900
    room.end_turn_if_due()
    assert (room.turn, get_price_indices(ada), room.seconds_left) == (2, [13, 13], 20)


def test_end_turn_is_debounced_after_turn_change(rooms, mock_clock):
    room, _, _ = start_room(rooms)
    mock_clock[0] = 20.5
    with rooms.lock_room(room.code), pytest.raises(pricing.InputError, match="just begun"):
        room.end_turn()
    assert room.turn == 1


def test_turn_timer_restarts_when_first_student_joins(rooms, mock_clock):
    (room,) = start_room(rooms, [])
    mock_clock[0] = 100
    room.join_player("Ada")
    room.end_turn_if_due()
    assert (room.turn, room.seconds_left) == (0, 20)


def test_outcome_is_hidden_until_turn_ends(rooms):
    room, ada, bo, cy = start_room(rooms, "ABC", seasons=2)
    for turn in range(20):
        before = {player.id: (player.turn_count, player.reward) for player in snapshot_players(room)}
        for player in (ada, bo):
            room.submit_move(player, turn, [14])
        assert {player.id: (player.turn_count, player.reward) for player in snapshot_players(room)} == before
        view, version = screen.render_play_view(room, ada), screen.compute_view_version(room, ada)
        assert f"Period {turn % 10 + 1}: you charged" in view and "you sold" not in view
        room.submit_move(cy, turn, [14])
        assert (
            f"Period {turn % 10 + 1}: you sold" in screen.render_play_view(room, ada)
            and screen.compute_view_version(room, ada) != version
        )


def test_self_paced_method_progress_is_capped_by_slowest_student(rooms):
    room, *players = start_room(rooms, "ABC", seconds=0)
    turn_counts = []
    for turn in range(10):
        for player in players if turn < 2 else players[:2]:
            room.submit_move(player, turn, [9])
        turn_counts.append(snapshot_players(room)[0].turn_count)
    assert turn_counts == [1, *[2] * 8, 10]


def test_custom_methods_join_as_players(rooms):
    @pricing.planner
    def flat(scenario):
        return lambda period, stock, revenue: 1.3

    code = rooms.create_room(ENV1, Settings(varied=False), lambda market: [pricing.run(market, flat)])
    with rooms.lock_room(code) as room:
        players = {player.name: player for player in room.players.values()}
    assert list(players) == ["Optimal", "Fitted DP", "PPO", "Fixed price", "flat"]
    sold = sum(turn.transition.sold[0, 0] for turn in players["flat"].games[0].turns)
    assert players["flat"].rewards[-1] == pytest.approx(1.3 * sold) and sold > 0


def test_sold_out_student_neither_misses_nor_blocks_turns(rooms, monkeypatch):
    monkeypatch.setattr(setup, "load_or_train_agent", lambda _: None)
    room, low_price_player, high_price_player = start_room(
        rooms, scenario=pricing.with_value(ENV1, ("typology", 0, "inventory"), 3)
    )
    for turn in range(10):
        if room.get_current_game(low_price_player).state.stock.any():
            room.submit_move(low_price_player, turn, [0])
        room.submit_move(high_price_player, turn, [len(ENV1.dynamics.price_grids[0]) - 1])
    assert not low_price_player.games[0].turns[-1].state.stock.any() and room.turn == 10
    assert not build_ranking(*grade_room(rooms, room))["missed_turns"].any()


def test_demand_curve_table_matches_play_view_hints(rooms):
    room, ada = start_room(rooms, ["Ada"], pricing.load_scenario("substitutes"))
    curve = setup.build_demand_curve_table(room.scenario).query("period == 1 and typology == @room.scenario.labels[0]")
    hints = json.loads(re.search("data-hints='(.*?)'", screen.render_play_view(room, ada))[1])
    assert [float(hint.split()[-1]) for hint in hints] == pytest.approx(curve["mean_demand"].tolist(), abs=0.006)
    assert curve["mean_demand"].is_monotonic_decreasing and curve["other_prices"].nunique() == 1


@pytest.mark.slow
def test_play_view_lists_later_targets(rooms):
    room, ada = start_room(rooms, ["Ada"], pricing.load_scenario("flats"))
    assert re.search(r"Later targets: [\d,]+ by period 14; [\d,]+ by period 20\.", screen.render_play_view(room, ada))


def test_idle_late_joiner_does_not_block_turn(rooms):
    room, ada = start_room(rooms, ["Ada"])
    room.submit_move(ada, 0, [5])
    room.join_player("Idle")
    room.submit_move(ada, 1, [5])
    room.remove_idle_players()
    assert (room.turn, room.students) == (2, [ada])


def test_late_joiner_plays_earlier_turns(rooms, mock_clock):
    room, ada = start_room(rooms, ["Ada"])
    for turn in range(3):
        room.submit_move(ada, turn, [12])
    late_joiner = room.find_player(room.join_player("Late"))
    mock_clock[0] = 5
    room.end_turn()
    for turn in range(6):
        room.submit_move(late_joiner, turn, [12])
    assert (
        late_joiner.rewards[:5] == ada.rewards
        and late_joiner.turn_count == 5
        and "Missed" not in {turn.chosen_by for turn in late_joiner.games[0].turns}
    )


@pytest.mark.slow
def test_submit_move_enforces_price_rules(rooms):
    room, ada = start_room(rooms, ["Ada"], pricing.load_scenario("retailer"), seconds=0)
    for turn, invalid_action, valid_action in ((0, [2], [3]), (1, [4], [1]), (2, [2], [1]), (3, [0, 0], [0])):
        with pytest.raises(pricing.InputError, match="not allowed"):
            room.submit_move(ada, turn, invalid_action)
        room.submit_move(ada, turn, valid_action)
    assert get_price_indices(ada) == [3, 1, 1, 0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("ADA", "is taken"),
        ("■ Optimal", "is taken.$"),
        ("A\u200bda\u202e", "is taken"),
        ("optimal\u034f", "is taken"),
        ("\u3164\u2800", "from 1 to 24"),
        (" ", "from 1 to 24"),
        ("x" * 25, "from 1 to 24"),
    ],
)
def test_join_rejects_duplicate_or_invalid_name(rooms, name, message):
    with pytest.raises(pricing.InputError, match=message):
        start_room(rooms)[0].join_player(name)


def test_host_renames_releases_and_removes_players_and_closes_joining(rooms, monkeypatch):
    room, ada, bo = start_room(rooms)
    room.submit_move(ada, 0, [5])
    monkeypatch.setattr(room_module, "MAX_PLAYERS", 2)
    with pytest.raises(pricing.InputError, match="is full"):
        room.join_player("Cy")
    room.set_join_open(False)
    with pytest.raises(pricing.InputError, match="closed"):
        room.join_player("Cy")
    room.rename_player(ada.id, "Ida")
    room.release_player(ada.id)
    assert room.find_player(room.join_player("ida")) is ada
    room.remove_player(bo.id)
    room.end_turn_if_due()
    assert room.turn == 1 and [summary.players for summary in rooms.list_rooms()] == [1]


def test_deleted_names_are_erased_from_open_database(rooms, tmp_path):
    def is_on_disk(name):
        return any(name in path.read_bytes() for path in (tmp_path / "rooms").glob("rooms.sqlite*"))

    room, removed, renamed, _ = start_room(rooms, names=("Removed", "Renamed", "Deleted"))
    room.remove_player(removed.id)
    assert not is_on_disk(b"Removed")
    room.rename_player(renamed.id, "Bo")
    assert not is_on_disk(b"Renamed") and is_on_disk(b"Deleted")
    rooms.delete_room(room.code)
    assert not is_on_disk(b"Deleted")


def test_room_is_restored_after_restart_and_erased_on_delete(tmp_path):
    with closing(Rooms(tmp_path)) as rooms:
        room, ada, _ = start_room(rooms, scenario=pricing.load_scenario("rival"), seasons=2, seconds=0)
        for turn in range(13):
            room.submit_move(ada, turn, [turn])
        before = build_ranking(*grade_room(rooms, room))
        with pytest.raises(pricing.InputError, match="Another `pricing class`"):
            Rooms(tmp_path)
    with closing(Rooms(tmp_path)) as reopened:
        with reopened.lock_room(room.code) as restored_room:
            pd.testing.assert_frame_equal(build_ranking(*grade_room(reopened, restored_room)), before)
        assert reopened.host_key == rooms.host_key
        reopened.delete_room(room.code)
    content = b"".join(path.read_bytes() for path in tmp_path.glob("rooms.sqlite*"))
    assert b"Ada" not in content and (tmp_path / "rooms.sqlite").stat().st_mode & 0o077 == 0


def test_move_is_rolled_back_when_write_fails(rooms):
    room, ada = start_room(rooms, ["Ada"])
    rooms._store.execute_statement("PRAGMA query_only = ON")
    with pytest.raises(pricing.InputError, match="could not be saved"), rooms.lock_room(room.code) as locked_room:
        locked_room.submit_move(ada, 0, [5])
    with rooms.lock_room(room.code) as locked_room:
        assert locked_room.students[0].turn_count == 0


@pytest.mark.parametrize(
    ("content", "message"), [(b"notes" * 99, "Cannot open the rooms"), (None, "needs a newer release")]
)
def test_corrupt_or_newer_database_is_rejected_unmodified(tmp_path, content, message):
    path = tmp_path / "rooms.sqlite"
    if content:
        path.write_bytes(content)
    else:
        with closing(sqlite3.connect(path)) as connection:
            connection.execute("PRAGMA user_version = 2")
    before = path.read_bytes()
    with pytest.raises(pricing.InputError, match=message):
        Rooms(tmp_path)
    assert path.read_bytes() == before


@cache
def compute_reference_q_value(period, stock, action):
    rate, price, sold = (
        ENV1.world.rates[period - 1, 0, action],
        ENV1.dynamics.price_grids[0][action],
        np.arange(stock + 1),
    )
    probabilities = np.append(poisson.pmf(sold[:-1], rate), poisson.sf(stock - 1, rate))
    return probabilities @ (price * sold + [compute_reference_value(period + 1, stock - units) for units in sold])


@cache
def compute_reference_value(period, stock):
    return (
        max(compute_reference_q_value(period, stock, p) for p in range(len(ENV1.dynamics.price_grids[0])))
        if period <= 10
        else 0.0
    )


@pytest.mark.slow
def test_regret_matches_reference_recursion_for_finished_seasons_only(rooms):
    room, low_price_player, high_price_player, unfinished_player = start_room(
        rooms, ["Cheap", "Dear", "Slow"], seconds=0
    )
    for turn in range(10):
        room.submit_move(low_price_player, turn, [0 if turn == 0 else 12])
        room.submit_move(high_price_player, turn, [14])
    room.submit_move(unfinished_player, 0, [0])
    table = build_ranking(*grade_room(rooms, room)).set_index("name")
    for player in (low_price_player, high_price_player):
        states = [(turn.state.period, turn.state.stock[0, 0], turn.action[0, 0]) for turn in player.games[0].turns]
        expected = sum(compute_reference_value(t, n) - compute_reference_q_value(t, n, p) for t, n, p in states)
        assert table["cost_of_decisions"][player.name] == pytest.approx(expected, abs=1e-7)
    assert np.isnan(table["cost_of_decisions"]["Slow"]) and table["cost_of_decisions"]["Optimal"] == 0
    assert table["rank_by_reward"].dropna().sort_values().tolist() == [1, 2, 3]
    room.reveal_results()
    players, grader = grade_room(rooms, room)
    students = [player for player in players if not player.method]
    last_moves = [
        (player.games[0].turns[-1].state.stock[0, 0], get_price_indices(player)[-1])
        for player in (low_price_player, high_price_player)
    ]
    cost = np.mean(
        [
            compute_reference_value(10, stock) - compute_reference_q_value(10, stock, action)
            for stock, action in last_moves
        ]
    )
    description = review.describe_common_mistake(students, grader)
    assert f"too high in period 10: 2 of 3 players made it, at a mean cost of {cost:.2f}" in description
    optimal_price, cost = (
        pricing.solve(ENV1).policy(1, [10])[0],
        compute_reference_value(1, 10) - compute_reference_q_value(1, 10, 0),
    )
    expected_text = (
        f"with 10 left: you charged 0.5, too low. The best was {optimal_price:g}, and the difference cost {cost:.2f}."
    )
    assert expected_text in " ".join(review.describe_costliest_moves(students[0], grader))
    cells = review.build_class_heatmap(students, ENV1.dynamics, 0).set_index(["period", "stock"])["value"]
    assert cells[1, 10] == pytest.approx(ENV1.dynamics.price_grids[0][[0, 14, 0]].mean())


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["env2", "flats", "retailer", "substitutes"])
def test_classroom_grading_matches_single_player_debrief(rooms, preset):
    room, *players = start_room(rooms, "ABC", pricing.load_scenario(preset), seconds=0)
    rng = np.random.default_rng(0)
    for turn in range(room.total_turns):
        lower_bounds, upper_bounds = room.get_current_game(players[0]).state.action_bounds
        assert (
            r"demand \u2248" in screen.render_play_view(room, players[0]) or not players[0].games[0].state.stock.any()
        )
        action = rng.integers(lower_bounds[0], upper_bounds[0] + 1).tolist()
        for player in players[:2]:
            room.submit_move(player, turn, action)
    room.reveal_results()
    snapshots, grader = grade_room(rooms, room)
    table, moves = build_ranking(snapshots, grader).set_index("name"), review.build_moves_table(snapshots, grader)
    debrief = build_debrief(players[0].games[0], grader.results[0])
    assert table["cost_of_decisions"]["A"] == table["cost_of_decisions"]["B"]
    assert table["cost_of_decisions"]["A"] == pytest.approx(debrief.total_regret, rel=1e-6 if debrief.exact else 0.1)
    assert moves.groupby("player")["cost_of_decision"].sum().to_dict() == pytest.approx(
        table["cost_of_decisions"].to_dict()
    )
    in_stock_turn_count = sum(turn.state.stock.any() for turn in players[2].games[0].turns)
    assert table.loc["C", ["missed_turns", "unplayed_turns"]].tolist() == [0, in_stock_turn_count]
    assert not review.describe_costliest_moves(snapshots[-1], grader) and {"PPO", "Fixed price"} < set(table.index)
    cost = NumberFormatter(room.scenario.dynamics).format_money(table["cost_of_decisions"]["C"])
    assert f"{cost} of that cost is from turns that you never came to" in screen.render_results_view(
        snapshots[-1], snapshots, grader
    )
    assert "never came to" not in screen.render_results_view(snapshots[-2], snapshots, grader)


@pytest.mark.parametrize("preset", PRESETS)
def test_perturb_scenario_changes_only_demand(preset):
    scenario = pricing.load_scenario(preset)
    first, second = setup.perturb_scenario(scenario), setup.perturb_scenario(scenario)
    assert len({scenario.fingerprint, first.fingerprint, second.fingerprint}) == 3
    assert (first.targets, first.market, first.dynamics.prices.tolist()) == (
        scenario.targets,
        scenario.market,
        scenario.dynamics.prices.tolist(),
    )
    assert (np.diff(first.world.rates, axis=2) <= 1e-9).all()


@pytest.mark.slow
def test_fit_on_sales_history_recovers_demand():
    scenario = pricing.load_scenario("airline")
    sales_fit, rates = fit_test_log(setup.simulate_sales_history(ENV1, 7)), ENV1.world.rates[:, 0].mean(axis=0)
    assert sales_fit.curve().compute_mean_rates(ENV1.dynamics.price_grids[0][[3, 12]]) == pytest.approx(
        rates[[3, 12]], rel=0.3
    )
    assert len(setup.build_demand_curve_table(scenario)) == scenario.horizon * scenario.dynamics.price_counts.sum()


class HttpClient:
    def __init__(self, base_url):
        self.base_url = base_url
        self.opener = urllib.request.build_opener(urllib.request.HTTPCookieProcessor(CookieJar()))

    def send_request(self, path, body=None, method=None):
        data = body if isinstance(body, bytes | None) else json.dumps(body).encode()
        request = urllib.request.Request(
            self.base_url + path, data, {"Content-Type": "application/json"}, method=method
        )
        try:
            with self.opener.open(request) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.status, error.read().decode()


@pytest.mark.slow
def test_room_code_grants_only_player_access(tmp_path):
    with closing(Rooms(tmp_path / "data")) as rooms:
        code = rooms.create_room(ENV1, Settings(knows="history", seconds=0))
        with rooms.lock_room(code) as room:
            room.set_phase("playing")
        assert room.scenario != ENV1 and "PPO" in {player.name for player in room.players.values()}
    with run_app_server(tmp_path, CLASS_COMMAND) as (base_url, _):
        ada, guest = HttpClient(base_url), HttpClient(base_url)
        status, view = ada.send_request("/join/player", {"code": code.lower(), "name": "<i>Ada"})
        assert status == 200 and "&lt;i&gt;Ada" in view and r"demand \u2248" not in view and str(room.seed) not in view
        with ThreadPoolExecutor(8) as executor:
            responses = list(
                executor.map(lambda _: ada.send_request(f"/join/{code}/move", {"turn": 0, "action": [9]}), range(8))
            )
        assert {json.loads(text)["version"].split("-")[1] for _, text in responses} == {"1"}
        assert len(pd.read_csv(io.StringIO(ada.send_request(f"/join/{code}/data.csv")[1]))["season"].unique()) == 30
        for body in (b"{", b"[]", {"turn": "1", "action": [1]}, {"turn": 1, "action": [1] * 2000}):
            assert ada.send_request(f"/join/{code}/move", body)[0] == 400
        assert ada.send_request(f"/join/{code}/move", {"turn": 1, "action": [10**30]})[0] == 409

        assert (
            "Ada" not in guest.send_request(f"/join/view?code={code}")[1]
            and guest.send_request(f"/join/{code}/data.csv")[0] == 404
        )
        assert (
            json.loads(guest.send_request(f"/join/{code}/move", {"turn": 1, "action": [9]})[1])["version"]
            == "join-form"
        )
        assert guest.send_request(f"/host?key={code}")[0] == 403 and "phone.js" in guest.send_request("/class")[1]
        assert "phone.js" not in HttpClient("").send_request(get_host_url(base_url, tmp_path))[1]
        wrong_code_statuses = [
            guest.send_request("/join/player", {"code": "AAAAA", "name": "Eve"})[0] for _ in range(MAX_WRONG_CODES + 1)
        ]
        assert wrong_code_statuses == [409] * MAX_WRONG_CODES + [429]
        assert (
            json.loads(ada.send_request(f"/join/{code}/move", {"turn": 1, "action": [9]})[1])["version"].split("-")[1]
            == "2"
        )


def test_large_guest_upload_is_rejected_unless_host_allows_it(rooms):
    import asyncio

    from pricing.game.classroom.web import GuestMiddleware

    def get_upload_status(length, cookie=""):
        statuses, headers = [], [(b"content-length", b"%d" % length), (b"cookie", cookie.encode())]

        async def send(message):
            statuses.append(message.get("status"))

        scope = {"type": "http", "method": "PUT", "path": "/_stcore/upload_file/a/b", "headers": headers}
        asyncio.run(GuestMiddleware(lambda *_: send({"status": 204}), rooms)(scope, None, send))
        return statuses[0]

    assert [
        get_upload_status(10**6),
        get_upload_status(10**7),
        get_upload_status(10**7, f"pricing_host={rooms.host_key}"),
    ] == [204, 413, 204]
    rooms.guests_may_compute = True
    assert get_upload_status(10**7) == 204


def test_decision_rank_uses_cost_per_season():
    table = pd.DataFrame({"reward": [0, 0], "cost_of_decisions": [3.0, 2.0], "seasons": [3, 1]})
    assert compute_rank_keys(table)["rank_by_decisions"].tolist() == [1, 2]
