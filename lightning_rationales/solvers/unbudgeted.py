"""A chain whose budget is replaced by a price on each unit, which takes linear time.

Given the units up to i, keeping unit i rather than dropping it gains

    lead[i] = score[i] − price + clip(lead[i − 1] + bonus[i], 0, bonus[i]).
"""

from lightning_rationales.solvers.compiler import kernel, larger, row_of
from lightning_rationales.solvers.transfer import Array


@kernel
def fill_margins(scores: Array, bonus: Array, price: float, margins: Array) -> tuple[int, float]:
    """How much better the best structure with each unit is than the best without it.

    Returns the size and the score of the best structure of all, after paying for its units.
    """
    length, lead, best = len(scores), 0.0, 0.0
    for unit in range(length):
        lead = scores[unit] - price + (larger(lead + bonus[unit], 0.0) - larger(lead, 0.0))
        margins[unit] = lead
        best += larger(lead, 0.0)
    count, from_later = 0, 0.0
    for done in range(length):
        unit = length - 1 - done
        margins[unit] += from_later
        count += margins[unit] > 0.0
        lead = scores[unit] - price + from_later
        from_later = larger(lead + bonus[unit], 0.0) - larger(lead, 0.0)
    return count, best


@kernel
def fill_prices(row_scores: Array, row_bonus: Array, scratch: Array) -> None:
    """Leave in `scratch[0]` the highest price at which the best structure keeps each unit.

    These prices solve a fused lasso. As a function of the price, `−lead` is piecewise linear, and
    its knots are kept in a queue with their changes of slope. `scratch` is [4, 2 · length].
    """
    length, scores, bonus = len(row_scores), row_of(row_scores, 0), row_of(row_bonus, 0)
    prices, ceilings, knots, bends = row_of(scratch, 0), row_of(scratch, 1), row_of(scratch, 2), row_of(scratch, 3)
    first = end = length
    for unit in range(length):
        slope, offset = 1.0, -scores[unit] - bonus[unit]
        while first < end and slope * knots[first] + offset < 0.0:
            slope += bends[first]
            offset -= bends[first] * knots[first]
            first += 1
        prices[unit], low_slope = -offset / slope, slope

        next_bonus = bonus[unit + 1] if unit + 1 < length else 0.0
        slope, offset = 1.0, -scores[unit]
        while first < end and slope * knots[end - 1] + offset > next_bonus:
            end -= 1
            slope -= bends[end]
            offset += bends[end] * knots[end]
        ceilings[unit] = larger(prices[unit], (next_bonus - offset) / slope)

        first -= 1
        knots[first], bends[first] = prices[unit], low_slope
        knots[end], bends[end] = ceilings[unit], -slope
        end += 1
    for done in range(1, length):
        unit = length - 1 - done
        prices[unit] = ceilings[unit] if prices[unit + 1] > ceilings[unit] else larger(prices[unit], prices[unit + 1])
