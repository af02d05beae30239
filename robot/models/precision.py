from robot.models.speed import is_faster_in_bfloat16

__all__ = ["is_faster_in_bfloat16"]
