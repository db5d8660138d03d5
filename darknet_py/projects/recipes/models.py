"""Which bundled detector suits the time that a user has."""

from darknet_py.cfg.plan import Plan, load_plan
from darknet_py.files.paths import bundled_cfg
from darknet_py.projects.recipes.finetune import usual_images
from darknet_py.projects.recipes.job import Job

_MODELS = ("yolov4-tiny", "yolov4")  # with COCO weights, the least accurate first


def usual_seconds(plan: Plan, job: Job, seconds: float) -> dict[str, float]:
    """The time of each model's usual run at the size of `plan`, whose own run takes `seconds`.

    It goes by their arithmetic, since timing a large model would itself be slow.
    """
    net = plan.net
    runs = usual_images(job, net) / net.images_in_run
    scale = seconds * runs / _flops_per_pixel(plan)
    return {name: scale * _flops_per_pixel(load_plan(bundled_cfg(name))) for name in _MODELS}


def suited_model(times: dict[str, float], seconds: float) -> str:
    """The most accurate model whose usual run fits into `seconds`, or else the fastest."""
    return next((name for name in reversed(times) if times[name] <= seconds), _MODELS[0])


def _flops_per_pixel(plan: Plan) -> float:
    return plan.flops / plan.net.width / plan.net.height
