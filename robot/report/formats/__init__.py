"""The renderers of a `Document`. Each lays the document out, and has no wording of its own."""
