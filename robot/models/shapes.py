from robot.models.inputs import InputShape, input_shape

__all__ = ["InputShape", "input_shape"]
