"""`glowpy cache`."""

from glowpy.cli.output import Report, bytes_text
from glowpy.support import disk_cache


def cache(clears: bool) -> Report:
    report = Report()
    if clears:
        removed = list(disk_cache.entries())
        for path, _, _ in removed:
            disk_cache.remove(path)
        size = sum(size for _, _, size in removed)
        report.add("Removed", [bytes_text(size)], removed_bytes=size)
    sizes, most = [size for _, _, size in disk_cache.entries()], disk_cache.MOST_BYTES
    report.add("Folder", [str(disk_cache.root())], folder=str(disk_cache.root()))
    held = f"{bytes_text(sum(sizes))}, of at most {bytes_text(most)}"
    report.add("Holds", [held], entries=len(sizes), bytes=sum(sizes), most_bytes=most)
    return report
