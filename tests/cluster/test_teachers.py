import aso_ray
from tests.pretrained import CNN, VIT, adapting, published
from tests.support import untimed


def test_two_actors_share_the_teachers_work_and_give_the_bits_of_none(tmp_path, cluster):
    published(VIT)
    taught = "loss.name=distil", f"loss.teacher={VIT}", "adapt.anchor=1", "method.replicas=2"
    settings = adapting(CNN, *taught, "data.generated=1", "evaluate.times=1")
    none, two = (
        aso_ray.run(aso_ray.load_config("video", settings + where), tmp_path / str(len(where)))
        for where in ([], ["cluster.actors=2", f"cluster.address={cluster.address}"])
    )
    assert untimed(two) == untimed(none)
    assert two["last_loss"] < two["first_loss"]
