"""The auxiliary layer's dropout, after Agarwal et al. (2023)."""

from aso_ray.kernels.compiled import Record, routine
from aso_ray.kernels.randomness import uniform
from aso_ray.kernels.simd import LANES, fill_tiles, load, store
from aso_ray.workloads.tabular.networks.layers import Network
from aso_ray.workloads.tabular.pipeline.examples import Example

# The key of a prediction, which drops nothing at random.
NO_KEY = -1
# Where few units are unowned, they cannot make up the whole share.
LARGEST_CHANCE = 0.5


@routine
def drop_units(net: Network, table: Record, example: Example, key: int) -> None:
    """Drop the unit of each absent auxiliary feature, then unowned units at random up to the share.

    Features past the last unit share the units from the first on, which then drop only when all
    their features are absent. The unowned units that stay are scaled up, so that a prediction can
    do without the draw.
    """
    layer, share, gates = net.layers[net.design.aux_layer], net.design.aux_share, net.gates
    fill_tiles(gates, layer.tiles, 1.0)
    owned = min(max(table.features - layer.first_input, 0), layer.units)
    absent = 0 if table.absent_is_zero else owned
    for unit in range(absent):
        gates[unit // LANES, unit % LANES] = 0
    for index in example.inputs:
        unit = index - layer.first_input
        if unit >= layer.units:
            unit %= layer.units
        if unit >= 0 and absent > 0:
            gates[unit // LANES, unit % LANES] = 1
            absent -= 1
    chance = min((share * layer.units - absent) / (layer.units - owned), LARGEST_CHANCE)
    if key != NO_KEY and chance > 0:
        for unit in range(owned, layer.units):
            gates[unit // LANES, unit % LANES] = (uniform(key, unit) >= chance) / (1 - chance)
    for part in range(layer.tiles):
        place = layer.output + part
        store(net.activations, place, load(gates, part) * load(net.activations, place))
