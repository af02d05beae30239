from robot.models.formats.legacy import mend

__all__ = ["mend"]
