import pytest

from aso_ray.cluster.layout import ClusterConfig, Layout, Node, choose_layout


@pytest.mark.parametrize(
    ("settings", "nodes", "candidates", "expected"),
    [
        ({}, [Node(2, 0)], 4, Layout(2, 1, 0)),
        ({}, [Node(2, 0)], 5, Layout(1, 2, 0)),
        ({}, [Node(8, 0), Node(8, 0)], 1, Layout(1, 8, 0)),
        ({}, [Node(40, 0)], 5, Layout(5, 8, 0)),
        ({}, [Node(16, 8)], 5, Layout(5, 1, 1)),
        ({}, [Node(16, 4)], 5, Layout(3, 1, 1)),  # a fourth would not shorten the step
        ({}, [Node(8, 0), Node(4, 1), Node(4, 1)], 4, Layout(2, 1, 1)),
        ({"gpus_per_actor": 0.5}, [Node(8, 2)], 4, Layout(4, 1, 0.5)),
        ({"actors": 3}, [Node(8, 1)], 5, Layout(3, 1, 0.3333)),
        ({"gpus_per_actor": 0, "threads": 2}, [Node(4, 1)], 4, Layout(2, 2, 0)),
    ],
)
def test_a_layout_takes_as_much_as_helps(settings, nodes, candidates, expected):
    layout = choose_layout(ClusterConfig(**settings), nodes, candidates, uses_gpu=True)
    assert layout == expected
    assert layout.room_in(nodes) >= layout.actors


def test_gpu_actors_keep_together_and_cpu_actors_spread():
    assert [Layout(2, 1, gpus).strategy for gpus in (1, 0.5, 0)] == ["PACK", "PACK", "SPREAD"]


def test_an_actor_does_not_span_cards_or_nodes():
    assert Layout(3, 1, 0.6).room_in([Node(8, 2)]) == 2
    assert Layout(1, 4, 0).room_in([Node(3, 0), Node(3, 0)]) == 0
