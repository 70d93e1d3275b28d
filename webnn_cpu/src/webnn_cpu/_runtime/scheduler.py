"""The generated code that hands out tasks.

Each thread has a range of a step's tasks, so that it meets the same part of the data in step after
step. When its own range is empty it takes from the others. A step ends when its tasks are done, not
when every thread has shown up, so a thread that the system has put aside holds nothing up unless
it is in the middle of a task.

All records are arrays of 64-bit words. The pool is one line of 16 for itself, one for its counter
of finished tasks, and one for each thread.
"""

from collections.abc import Callable, Iterator
from enum import IntEnum

from webnn_cpu._emit import Code, Int, Module, Reg, Variable
from webnn_cpu._emit.registers import ir_type

LINE = 16
Pool = IntEnum(
    "Pool", "ACQUIRE RELEASE YIELD OWNED STEP BASES THREADS SCRATCH SCRATCH_BYTES", start=0
)
DONE, FIRST_THREAD = LINE, 2 * LINE
Thread = IntEnum("Thread", "RANGE ASLEEP LOCK POOL NUMBER", start=0)
Step = IntEnum("Step", "KERNEL TASKS ARGUMENTS", start=0)
Call = IntEnum("Call", "POOL THREADS SCRATCH SCRATCH_BYTES FIRST_STEP END_STEP BASES", start=0)

_SPINS_PER_YIELD = 256
_YIELDS_BEFORE_SLEEP = 100  # about a millisecond


class _Record:
    def __init__(self, address: Reg) -> None:
        self.address, self._code = address, address.code

    def at(self, word: Int) -> "_Record":
        return _Record(
            self._code.address(self.address, word if isinstance(word, Reg) else int(word), "int64")
        )

    def __getitem__(self, word: Int) -> Reg:
        value = self._code.builder.load_atomic(
            self.at(word).address.ir, "acquire", 8, typ=ir_type("int64")
        )
        return Reg(self._code, value, "int64")

    def __setitem__(self, word: Int, value: Int) -> None:
        """For words that a later `update` publishes."""
        self._code.store(self._code.index(value), self.at(word).address)

    def pointer(self, word: Int) -> Reg:
        return self._code.load(self.at(word).address, "pointer")

    def update(self, how: str, word: Int, value: Int) -> Reg:
        """An atomic "add" or "xchg", which gives the old value."""
        builder, operand = self._code.builder, self._code.index(value).ir
        old = builder.atomic_rmw(how, self.at(word).address.ir, operand, "seq_cst")
        return Reg(self._code, old, "int64")

    def thread(self, number: Int) -> "_Record":
        return self.at(number * LINE + FIRST_THREAD)


def _has_task(word: Reg) -> Reg:
    """A range has its next task in the low half, and its end in the high half."""
    return (word & 0xFFFFFFFF) < (word >> 32)


def _run_task(code: Code, step: _Record, bases: Reg, task: Int, scratch: Reg) -> None:
    code.call(
        step.pointer(Step.KERNEL), bases, step.pointer(Step.ARGUMENTS), code.index(task), scratch
    )


def _work(code: Code, pool: _Record, me: Int) -> None:
    """Run tasks until none is left. A claimed task holds the step's fields still."""
    finished, threads = Variable(code.index(0)), pool[Pool.THREADS]
    for turn in code.loop(threads):
        victim = pool.thread(code.index(turn + me) % threads)
        with code.repeat() as leave_if:
            leave_if(_has_task(victim[Thread.RANGE]) ^ 1)
            claimed = victim.update("add", Thread.RANGE, 1)
            leave_if(_has_task(claimed) ^ 1)
            scratch = code.address(
                pool.pointer(Pool.SCRATCH), pool[Pool.SCRATCH_BYTES] * me, "uint8"
            )
            step = _Record(pool.pointer(Pool.STEP))
            _run_task(code, step, pool.pointer(Pool.BASES), claimed & 0xFFFFFFFF, scratch)
            finished.value += 1
    with code.when(finished.value > 0):
        pool.update("add", DONE, finished.value)


def _spinning(code: Code, pool: _Record) -> Iterator[tuple[Reg, Callable[[Reg], None]]]:
    """A polite busy loop. It gives the count of spins, and the way out."""
    spins = Variable(code.index(0))
    with code.repeat() as leave_if:
        yield spins.value, leave_if
        spins.value += 1
        if code.target.is_x86:
            code.call("llvm.x86.sse2.pause")
        else:
            code.call("llvm.aarch64.hint", code.constant(1, "int32"))
        with code.when((spins.value % _SPINS_PER_YIELD).equals(0)):
            code.call(pool.pointer(Pool.YIELD))


def _worker(code: Code) -> None:
    me = _Record(code.arguments[0])
    pool = _Record(me.pointer(Thread.POOL))
    with code.repeat():
        for spins, leave_if in _spinning(code, pool):
            leave_if(
                _has_task(me[Thread.RANGE]) | (spins > _SPINS_PER_YIELD * _YIELDS_BEFORE_SLEEP)
            )
        for has_work in code.either(_has_task(me[Thread.RANGE])):
            if has_work:
                _work(code, pool, me[Thread.NUMBER])
            else:  # a step that begins just now goes without this thread, and the next wakes it
                me.update("xchg", Thread.ASLEEP, 1)
                code.call(
                    pool.pointer(Pool.ACQUIRE), me.pointer(Thread.LOCK), code.constant(1, "int32")
                )


def _share_out(code: Code, pool: _Record, step: _Record, threads: Reg) -> None:
    tasks = step[Step.TASKS]
    pool[DONE] = 0
    code.store(step.address, pool.at(Pool.STEP).address)
    for number in code.loop(threads):
        first, end = ((tasks * n + threads - 1) // threads for n in (number, number + 1))
        thread = pool.thread(number)
        with code.when(first < end):
            thread.update("xchg", Thread.RANGE, (end << 32) | first)
            with code.when(thread[Thread.ASLEEP].equals(1)):
                thread.update("xchg", Thread.ASLEEP, 0)
                code.call(pool.pointer(Pool.RELEASE), thread.pointer(Thread.LOCK))
    _work(code, pool, 0)
    for _, leave_if in _spinning(code, pool):
        leave_if(pool[DONE].equals(tasks))


def _run(code: Code) -> None:
    """While another call has the pool, this one works alone, and asks again at each step."""
    call = _Record(code.arguments[0])
    pool, threads = _Record(call.pointer(Call.POOL)), call[Call.THREADS]
    bases, owns = call.at(Call.BASES).address, Variable(code.constant(0, "bool"))
    for address in code.loop(call[Call.END_STEP], call[Call.FIRST_STEP], 8 * len(Step)):
        step = _Record(
            Reg(code, code.builder.inttoptr(code.index(address).ir, ir_type("pointer")), "pointer")
        )
        is_parallel = (step[Step.TASKS] > 1) & (threads > 1)
        with code.when(is_parallel & (owns.value ^ 1)):
            owns.value = pool.update("xchg", Pool.OWNED, 1).equals(0)
            with code.when(owns.value):
                code.store(bases, pool.at(Pool.BASES).address)
                for name in ("THREADS", "SCRATCH", "SCRATCH_BYTES"):
                    pool[Pool[name]] = call[Call[name]]
        for is_shared in code.either(is_parallel & owns.value):
            if is_shared:
                _share_out(code, pool, step, threads)
            else:
                for task in code.loop(step[Step.TASKS]):
                    _run_task(code, step, bases, task, call.pointer(Call.SCRATCH))
    with code.when(owns.value):
        pool.update("xchg", Pool.OWNED, 0)


def emit(module: Module) -> None:
    with module.function("worker", "pointer") as code:
        _worker(code)
    with module.function("run", "pointer") as code:
        _run(code)
