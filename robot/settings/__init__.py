"""From presets, a file and flags to `Settings`, which has one section for each part of robot."""
