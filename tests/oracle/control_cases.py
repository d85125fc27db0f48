"""Cases whose course or sizes depend on the data. Importing this adds them to the others."""

from tests.oracle.cases import case, f, raw, weight


def number(p, value, dtype="int64"):
    return p.full([1], value, dtype)


def branches(p, x):
    cond = p.static.nn.cond
    total, w = p.mean(x), weight(p, 3)
    return [
        cond(total > limit, lambda: cond(total > 9, lambda: x * 3, lambda: x + w), lambda: x - 1)
        for limit in (-9, 9)
    ]


def doubling(p, x):
    w = weight(p, 3, low=0)

    def body(count, x):
        return count + 1, x * 2 + w

    return p.static.nn.while_loop(lambda count, x: p.mean(x) < 1000, body, [number(p, 0), x])


def attending(p, x, state):
    """The first product is the same at every turn, and the second is not."""
    w = weight(p, 3, 3)

    def body(count, state):
        p.static.nn.control_flow.Assert(count < 3, [count])
        return count + 1, p.matmul(x, w) + p.matmul(state, w)

    return p.static.nn.while_loop(lambda count, _: count < 3, body, [number(p, 0), state])


def growing(p, x):
    """A size differs at every turn, and the counter picks a row."""

    def body(count, kept):
        return count + 1, p.concat([kept, p.slice(x, [0], [count], [count + 1]) + p.mean(kept)])

    return p.static.nn.while_loop(lambda count, _: count < 12, body, [number(p, 0), x])


def nested(p, x):
    def outer(i, x):
        def inner(j, x):
            return j + 1, p.static.nn.cond(p.mean(x) > 2, lambda: x * 0.5, lambda: x + 1)

        return i + 1, p.static.nn.while_loop(lambda j, _: j < i, inner, [number(p, 0), x])[1]

    return p.static.nn.while_loop(lambda i, _: i < 5, outer, [number(p, 0), x])


def tensor_array(p, x):
    array = p.tensor.create_array("float32")

    def body(count, x, array):
        p.tensor.array_write(x, count, array)
        return count + 1, x + p.tensor.array_read(array, number(p, 0)), array

    _, x, array = p.static.nn.while_loop(lambda count, *_: count < 4, body, [number(p, 0), x, array])
    join = p.tensor.manipulation.tensor_array_to_tensor
    return x, p.tensor.array_length(array), join(array, 0, True)[0], join(array, 1)[0], array[2] * 2


def selected(p, x):
    if p.framework.in_pir_mode():
        places, kept = p.nonzero(x > 0), p.masked_select(x, x > 1)
    else:
        places = raw(p, "where_index", {"Condition": x > 0}, {}, dtype="int64")
        kept = raw(p, "masked_select", {"X": x, "Mask": x > 1}, {}, "Y")
    return places, kept * 2, p.concat([kept, p.reshape(x, [-1])]), p.shape(places)


case("branches", branches, f("4", 3))
case("while_doubling", doubling, f("4", 3, low=0))
case("while_never", doubling, f("4", 3, low=2000, high=3000))
case("while_attending", attending, f("4", 3), f("4", 3))
case("while_growing", growing, f("13", 3))
case("while_nested", nested, f("2", 3))
case("tensor_array", tensor_array, f("2", 3))
case("selected", selected, f("3", 4, "5"))
case("selected_nothing", selected, f("3", 4, "5", high=-1))
case("computed_bound", lambda p, x: p.slice(x, [1], [0], [p.argmax(x[0]) + 1]) * 2, f("3", "90"))
