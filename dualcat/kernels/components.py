"""Strongly connected components, end components, and searches backward along the transitions.

The choices of node `n` are the rows `first[n]:first[n + 1]`. In a model, a node is a state and a
choice is a pair. A search may cover only the nodes `low:high`, and then counts both from there.
"""

import numpy as np

from dualcat.arrays import Array
from dualcat.kernels.bellman import Rows
from dualcat.kernels.compile import kernel, signed

Entries = tuple[Array, Array, Array]
"""For each node, the offsets of a list of the choices that may enter it, and of their owners."""
FINISHED = 2**32 - 1
POCKET, PATIENCE = 100, 8
"""The most outcomes in a pocket, and the rounds of a search between two hunts for pockets."""


@kernel
def strong_components(begins: Array, ends: Array, targets: Array) -> tuple[Array, Array]:
    """Return the nodes grouped by component, and the offsets of the groups (Tarjan's method).

    Node `n` has edges to `targets[begins[n]:ends[n]]`. A component comes after all that it can
    reach, and lists its nodes in the order in which the search left them.
    """
    n = len(begins)
    lowest, order = np.zeros(n, np.uint32), np.empty(n, np.uint32)
    path, waiting = np.empty((n, 3), np.uint32), np.empty(n, np.uint32)
    offsets = np.zeros(n + 1, np.uint32)
    seen = n_waiting = n_done = count = 0
    for root in range(n):
        if lowest[root]:
            continue
        seen, depth = seen + 1, 0
        lowest[root], path[0, 0], path[0, 1], path[0, 2] = seen, root, begins[root], seen
        while depth >= 0:
            node, number, low = path[depth, 0], path[depth, 2], lowest[path[depth, 0]]
            for edge in range(path[depth, 1], ends[node]):
                target = targets[edge]
                if not lowest[target]:
                    lowest[node], path[depth, 1] = low, edge
                    seen, depth = seen + 1, depth + 1
                    lowest[target] = path[depth, 2] = seen
                    path[depth, 0], path[depth, 1] = target, begins[target]
                    break
                low = min(low, lowest[target])
            else:
                depth -= 1
                lowest[node], waiting[n_waiting] = low, node
                n_waiting += 1
                if low == number:
                    bottom = n_waiting - 1
                    while bottom and lowest[waiting[bottom - 1]] >= number:
                        bottom -= 1
                    for k in range(bottom, n_waiting):
                        order[n_done], lowest[waiting[k]] = waiting[k], FINISHED
                        n_done += 1
                    n_waiting, count = bottom, count + 1
                    offsets[count] = n_done
    return order, offsets[: count + 1]


@kernel
def components_of(
    first: Array, rows: Rows, kept: Array, nodes: Array, places: Array
) -> tuple[Array, Array]:
    """Return the `strong_components` of some nodes' kept choices.

    No kept choice may leave these `nodes`. All is counted by their `places` in that list.
    """
    offsets, successors, _ = rows
    starts, targets = np.zeros(len(nodes) + 1, np.uint32), np.empty(len(successors), np.uint32)
    end = 0
    for k in range(len(nodes)):
        for choice in range(first[nodes[k]], first[nodes[k] + 1]):
            if kept[choice]:
                for outcome in range(offsets[choice], offsets[choice + 1]):
                    targets[end] = places[successors[outcome]]
                    end += 1
        starts[k + 1] = end
    return strong_components(starts[:-1], starts[1:], targets)


@kernel
def labels_of(order: Array, groups: Array) -> Array:
    """Return the number of each node's component, given the `strong_components`."""
    labels, group = np.empty(len(order), np.uint32), np.uint32(0)
    for k in range(len(order)):
        labels[order[k]] = group
        group += groups[group + 1] == k + 1
    return labels


@kernel
def entries_of(first: Array, rows: Rows, kept: Array, low: int, high: int) -> Entries:
    """Return the kept choices that may enter each of the nodes `low:high` from another of them."""
    offsets, successors, _ = rows
    base, starts = signed(first[low]), np.zeros(high - low + 2, np.uint32)
    for node in range(low, high):
        for choice in range(first[node], first[node + 1]):
            if kept[choice - base]:
                for outcome in range(offsets[choice], offsets[choice + 1]):
                    if low <= successors[outcome] < high:
                        starts[successors[outcome] - low + 2] += 1
    for k in range(1, len(starts)):
        starts[k] += starts[k - 1]
    choices, owners = np.empty(starts[-1], np.uint32), np.empty(starts[-1], np.uint32)
    for node in range(low, high):
        for choice in range(first[node], first[node + 1]):
            if kept[choice - base]:
                for outcome in range(offsets[choice], offsets[choice + 1]):
                    if low <= successors[outcome] < high:
                        k = successors[outcome] - low + 1
                        choices[starts[k]], owners[starts[k]] = choice - base, node - low
                        starts[k] += 1
    return starts, choices, owners


@kernel
def prune_dead_ends(
    first: Array, entries: Entries, kept: Array, nodes: Array, low: int, left: Array
) -> None:
    """Clear each kept choice that may enter a node with none, starting from some `nodes`.

    `left` receives the number of choices that each of them still has.
    """
    starts, choices, owners = entries
    base, dead, height = signed(first[low]), np.empty(len(nodes), np.uint32), 0
    for node in nodes:
        count = 0
        for choice in range(first[low + node], first[low + node + 1]):
            count += kept[choice - base]
        left[node] = count
        if not count and starts[node] < starts[node + 1]:
            dead[height] = node
            height += 1
    while height:
        height -= 1
        for entry in range(starts[dead[height]], starts[dead[height] + 1]):
            if kept[choices[entry]]:
                kept[choices[entry]] = False
                left[owners[entry]] -= 1
                if not left[owners[entry]]:
                    dead[height] = owners[entry]
                    height += 1


@kernel
def prune_pockets(
    first: Array, rows: Rows, entries: Entries, kept: Array, nodes: Array, is_open: Array
) -> None:
    """Clear each kept choice that may enter a pocket, starting from some `nodes`.

    A pocket is a small set that no kept choice leaves, and in which no node `is_open`. Sealing one
    may make another, and a search of the whole graph for each would take quadratic time.
    """
    (offsets, successors, _), (starts, choices, owners) = rows, entries
    waiting, pocket = [signed(node) for node in nodes], np.empty(POCKET + 1, np.int64)
    marks, search = np.zeros(len(is_open), np.int64), 0
    while waiting:
        pocket[0], search = waiting.pop(), search + 1
        marks[pocket[0]], size, done, seen = search, 1, 0, 0
        while done < size and seen <= POCKET and not is_open[pocket[done]]:
            for choice in range(first[pocket[done]], first[pocket[done] + 1]):
                if kept[choice]:
                    seen += signed(offsets[choice + 1]) - offsets[choice]
                    if seen > POCKET:
                        break
                    for target in successors[offsets[choice] : offsets[choice + 1]]:
                        if marks[target] != search:
                            marks[target], pocket[size] = search, target
                            size += 1
            done += 1
        if done < size or seen > POCKET:
            continue
        for node in pocket[:size]:
            for entry in range(starts[node], starts[node + 1]):
                if kept[choices[entry]] and marks[owners[entry]] != search:
                    kept[choices[entry]] = False
                    waiting.append(signed(owners[entry]))


@kernel
def spread_distances(entries: Entries, kept: Array, steps: Array) -> None:
    """Given 1 in some nodes and 0 elsewhere, add to the rest's `steps` their distance from them.

    A node that no kept choices can lead there keeps its 0.
    """
    starts, choices, owners = entries
    queue, head, end = np.empty(len(steps), np.uint32), 0, 0
    for node in range(len(steps)):
        if steps[node]:
            queue[end] = node
            end += 1
    while head < end < len(steps):
        node = queue[head]
        head += 1
        for entry in range(starts[node], starts[node + 1]):
            if not steps[owners[entry]] and kept[choices[entry]]:
                steps[owners[entry]], queue[end] = steps[node] + 1, owners[entry]
                end += 1


@kernel
def approach(first: Array, rows: Rows, kept: Array, steps: Array, low: int, chosen: Array) -> None:
    """Choose in each node, of the kept choices that may lessen its `steps`, the best at that.

    Nodes outside the range count as 0 steps. A node without such a choice keeps what was `chosen`.
    """
    offsets, successors, probabilities = rows
    base, high = signed(first[low]), low + len(steps)
    for node in range(low, high):
        own, best = signed(steps[node - low]), np.inf
        for choice in range(first[node], first[node + 1] if own else first[node]):
            if kept[choice - base]:
                change, is_closer = 0.0, False
                for outcome in range(offsets[choice], offsets[choice + 1]):
                    ahead = successors[outcome]
                    rise = (signed(steps[ahead - low]) if low <= ahead < high else 0) - own
                    change += probabilities[outcome] * rise
                    is_closer = is_closer or rise < 0
                if is_closer and change < best:
                    best, chosen[node] = change, choice


@kernel
def end_components(first: Array, rows: Rows, kept: Array, labels: Array) -> Array:
    """Keep only the choices of the maximal end components, and return the mask of their nodes.

    `labels` must be alike within each component, and afterwards tells them apart.
    """
    offsets, successors, _ = rows
    n, is_staying = len(labels), np.zeros(len(kept), np.bool_)
    nodes, places, left = np.empty(n, np.uint32), np.empty(n, np.uint32), np.zeros(n, np.uint32)
    is_inside, is_broken = np.zeros(n, np.bool_), np.ones(n, np.bool_)
    for k in range(n):
        nodes[k] = k
    entries, rounds, last = (nodes, nodes, nodes), 0, np.uint32(len(successors) - 1)
    while len(nodes):
        has_cycles = False
        for node in nodes:
            own, loses = labels[node], False
            for choice in range(first[node], first[node + 1]):
                # Most choices are judged by their first outcome, with no branch to mispredict.
                stays = kept[choice] & (labels[successors[min(offsets[choice], last)]] == own)
                loses, kept[choice] = loses | (kept[choice] ^ stays), stays
                if stays:
                    leaves = moves = False
                    for outcome in range(offsets[choice], offsets[choice + 1]):
                        leaves |= labels[successors[outcome]] != own
                        moves |= successors[outcome] != node
                    # A choice that stays put always belongs to an end component. It is set aside
                    # until the end, so that a chain of dead ends is pruned in one pass.
                    if not moves:
                        kept[choice], is_staying[choice], is_inside[node] = False, True, True
                    elif leaves:
                        kept[choice], loses = False, True
                    else:
                        has_cycles = True
            is_broken[own] |= loses
        if not has_cycles:
            for node in nodes:
                labels[node], left[node] = node, 0
            break
        if not rounds:
            entries = entries_of(first, rows, kept, signed(0), n)
        rounds += 1
        if not rounds % PATIENCE:
            # A component that has lost no choice is whole, and has no pocket but itself.
            broken = nodes[is_broken[labels[nodes]]]
            prune_pockets(first, rows, entries, kept, broken, np.zeros(n, np.bool_))
        prune_dead_ends(first, entries, kept, nodes, signed(0), left)
        count = 0
        for node in nodes:
            if not left[node]:
                labels[node] = node
            elif is_broken[labels[node]]:
                nodes[count], places[node] = node, count
                count += 1
        nodes = nodes[:count]
        order, groups = components_of(first, rows, kept, nodes, places)
        group_of = labels_of(order, groups)
        for k in range(count):
            # A component is named after one of its nodes.
            labels[nodes[k]] = nodes[order[groups[group_of[k]]]]
            is_broken[nodes[k]] = False
    for choice in range(len(kept)):
        kept[choice] |= is_staying[choice]
    for k in range(n):
        is_inside[k] |= left[k] > 0
    return is_inside


@kernel
def first_flags(flags: Array) -> Array:
    """Return the first true column in each row of a mask, or −1; NumPy is slow on short rows."""
    columns = np.full(len(flags), -1, np.int32)
    for row in range(len(flags)):
        for column in range(flags.shape[1]):
            if flags[row, column]:
                columns[row] = column
                break
    return columns
