"""A black box for `task.toml`."""

import heapq


def cheapest_path(cost):
    """Marks the cells of a cheapest way from the top left to the bottom right."""
    size = len(cost)
    queue, previous = [(cost[0][0], (0, 0), None)], {}
    while (size - 1, size - 1) not in previous:
        total, cell, before = heapq.heappop(queue)
        if cell in previous:
            continue
        previous[cell] = before
        row, column = cell
        for r, c in ((row + 1, column), (row, column + 1), (row - 1, column), (row, column - 1)):
            if 0 <= r < size and 0 <= c < size and (r, c) not in previous:
                heapq.heappush(queue, (total + cost[r][c], (r, c), cell))
    path = [[False] * size for _ in range(size)]
    while cell is not None:
        path[cell[0]][cell[1]] = True
        cell = previous[cell]
    return path
