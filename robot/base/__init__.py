"""What every other layer uses: errors, records, random streams, files and intervals."""
