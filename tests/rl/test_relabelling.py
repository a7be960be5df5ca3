"""Relabelled episodes, the penalty cap, and what they give the agents."""

import numpy as np
import pytest
from scipy import stats

import pricing
from pricing.model.market import Market
from pricing.rl.relabelling import RelabellingMarket
from pricing.rl.vec_env import PricingVecEnv
from tests.helpers.naive import build_single_typology_scenario


def step_from_stock(market, stock, action):
    states = market.dynamics.make_states(1, stock[:, None], np.zeros(len(stock), np.int64))
    return market.step(states, action[:, None])


def test_relabelled_sales_follow_true_demand_despite_sell_outs():
    scenario = build_single_typology_scenario(12, 1, [1], [], kind="table", rates=[3.0])
    real_market = Market(scenario.world, 0)
    stock = np.append(np.resize([1, 2, 4, 12], 2000), np.full(20_000, 6))
    sold = step_from_stock(RelabellingMarket(real_market, 2000), stock, 0 * stock).sold[2000:, 0]
    expected_pmf = [*stats.poisson.pmf(range(6), 3), stats.poisson.sf(5, 3)]
    assert np.bincount(sold) / len(sold) == pytest.approx(expected_pmf, abs=0.025)
    assert real_market.episodes_used == 2000


def test_relabelled_episode_takes_nearest_observed_price():
    scenario = build_single_typology_scenario(90, 1, [1, 2, 3, 4, 5], [], kind="table", rates=[30, 20, 10, 5, 0])
    market = RelabellingMarket(Market(scenario.world, 0), 2)
    transition = step_from_stock(market, np.full(4, 90), np.array([0, 4, 1, 3]))
    assert transition.action[2:, 0].tolist() == [0, 4] and transition.revenue[2] == transition.revenue[0] > 0


@pytest.mark.parametrize("preset", ["rival", "substitutes", "retailer"])
def test_relabelling_is_rejected_where_demand_depends_on_the_state(preset):
    with pytest.raises(pricing.InputError, match="relabelling: should be 0"):
        pricing.run(pricing.load_scenario(preset), "ppo", 40, options={"relabelling": 2})


def test_only_scaled_rewards_cap_the_penalty():
    def get_reward(penalty, reward_gain):
        targets = [(1, 2, penalty)]
        scenario = build_single_typology_scenario(3, 1, [1], targets, kind="table", rates=[0.0])
        env = PricingVecEnv(Market(scenario.world), 1, reward_gain=reward_gain)
        env.reset()
        return env.step(np.zeros((1, 1), int))[1].item()

    assert get_reward(500, None) == -1000 and get_reward(500, 1) == pytest.approx(get_reward(20, 1))


@pytest.mark.slow
def test_ppo_finds_the_price_at_a_kink():
    rates = [7.5, 7.4, 7.3, 7.2, 7.1, 7.0, 6.9, 6.8, 6.7, 2.0, 1.9, 1.8, 1.7, 1.6]
    scenario = build_single_typology_scenario(60, 5, list(range(10, 24)), [], kind="table", rates=rates)
    assert pricing.run(scenario, "ppo").gap_share < 0.01  # the next lower price loses 4%
