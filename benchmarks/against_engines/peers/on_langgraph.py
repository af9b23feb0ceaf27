"""A LangGraph graph that goes round one node, and saves a checkpoint before it goes on."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypedDict
from uuid import uuid4

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, StateGraph

from benchmarks.against_engines.peers.timing import Stopwatch, add_one, shapes


class State(TypedDict):
    n: int
    steps: int


def build(saver):
    graph = StateGraph(State)
    graph.add_node("step", lambda state: {"n": add_one(state["n"])})
    graph.add_edge(START, "step")
    graph.add_conditional_edges(
        "step", lambda state: "step" if state["n"] < state["steps"] else END
    )
    return graph.compile(checkpointer=saver)


def count(graph, steps, thread):
    config = thread | {"recursion_limit": steps + 1}
    return graph.invoke({"n": 0, "steps": steps}, config, durability="sync")["n"]


def main():
    watch = Stopwatch()
    with SqliteSaver.from_conn_string("langgraph.db") as saver:
        graph = build(saver)
        for flows, steps in shapes():
            threads = [{"configurable": {"thread_id": str(uuid4())}} for _ in range(flows)]
            with ThreadPoolExecutor(flows) as pool:
                watch.start()
                watch.stop(list(pool.map(partial(count, graph, steps), threads)), flows, steps)
            for thread in threads:
                stored = {state.values.get("n") for state in graph.get_state_history(thread)}
                assert stored >= set(range(steps + 1))
    watch.report()


if __name__ == "__main__":
    main()
