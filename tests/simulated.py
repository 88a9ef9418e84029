"""A stand-in for a GPU. Its loops run on the CPU, with a coroutine for each thread of a block, and
its tiles in Triton's interpreter.

A thread runs until it must wait for another, so a missing barrier gives a wrong answer.
"""

import ctypes
import functools
import re
import struct

import numpy as np

from riemopt.compiler.backends.cuda import CudaBackend
from riemopt.compiler.backends.llvm.cpu.machine import Machine
from riemopt.compiler.backends.llvm.gpu.sizing import Chip
from riemopt.compiler.backends.numpy import NumPyBackend
from riemopt.compiler.backends.triton import building

from .interpreted import interpreted

_CONTEXT_BYTES, _STACK_BYTES = 8192, 2**18  # room for any `ucontext_t`
_PAIR, _FOUR = "{double, double}", "{float, float, float, float}"

_RUNTIME = f"""
@thread = internal global i32 0
@launch = internal global ptr null
@contexts = internal global ptr null
@idle = internal global i32 0
@finished = internal global [1024 x i1] zeroinitializer
@arrivals = internal global [11 x [1024 x i32]] zeroinitializer
@letters = internal global [1024 x [2 x double]] zeroinitializer
declare i32 @swapcontext(ptr, ptr)
declare i32 @getcontext(ptr)
declare void @makecontext(ptr, ptr, i32, ...)

define internal i64 @setting(i64 %n) {{
  %all = load ptr, ptr @launch
  %at = getelementptr i64, ptr %all, i64 %n
  %value = load i64, ptr %at
  ret i64 %value
}}
define internal i32 @small(i64 %n) {{
  %value = call i64 @setting(i64 %n)
  %low = trunc i64 %value to i32
  ret i32 %low
}}
define internal ptr @context(i32 %thread) {{
  %all = load ptr, ptr @contexts
  %at = getelementptr [{_CONTEXT_BYTES + _STACK_BYTES} x i8], ptr %all, i32 %thread
  ret ptr %at
}}

; Passes on to the next thread. Returns to the launch once none has got anywhere for a long time.
define internal void @yield() {{
  %me = load i32, ptr @thread
  %own = call ptr @context(i32 %me)
  %count = call i32 @small(i64 0)
  %step = call i32 @small(i64 4)
  br label %search
search:
  %last = phi i32 [%me, %0], [%next, %check]
  %sum = add i32 %last, %step
  %next = urem i32 %sum, %count
  %was = load i32, ptr @idle
  %now = add i32 %was, 1
  store i32 %now, ptr @idle
  %stuck = icmp ugt i32 %now, 4096
  br i1 %stuck, label %leave, label %check
check:
  %at = getelementptr i1, ptr @finished, i32 %next
  %done = load i1, ptr %at
  br i1 %done, label %search, label %go
go:
  store i32 %next, ptr @thread
  %other = call ptr @context(i32 %next)
  call i32 @swapcontext(ptr %own, ptr %other)
  ret void
leave:
  %home = call ptr @context(i32 %count)
  call i32 @swapcontext(ptr %own, ptr %home)
  ret void
}}
define internal void @meet(i32 %size) {{
  %me = load i32, ptr @thread
  %level = call i32 @llvm.cttz.i32(i32 %size, i1 false)
  %group = udiv i32 %me, %size
  %at = getelementptr [1024 x i32], ptr @arrivals, i32 %level, i32 %group
  %ticket = load i32, ptr %at
  %more = add i32 %ticket, 1
  store i32 %more, ptr %at
  store i32 0, ptr @idle
  %round = udiv i32 %ticket, %size
  br label %wait
wait:
  %now = load i32, ptr %at
  %present = udiv i32 %now, %size
  %over = icmp ugt i32 %present, %round
  br i1 %over, label %end, label %sleep
sleep:
  call void @yield()
  br label %wait
end:
  ret void
}}
define internal void @nvvm.barrier.cta.sync.aligned.all(i32 %name) {{
  %size = call i32 @small(i64 0)
  call void @meet(i32 %size)
  ret void
}}
define internal void @nvvm.bar.warp.sync(i32 %mask) {{
  call void @meet(i32 32)
  ret void
}}
define internal i1 @nvvm.vote.any.sync(i32 %mask, i1 %flag) {{
  %own = call ptr @letter(i32 -1, i32 0, i32 0)
  store i1 %flag, ptr %own
  call void @meet(i32 32)
  br label %lanes
lanes:
  %lane = phi i32 [0, %0], [%next, %lanes]
  %before = phi i1 [false, %0], [%any, %lanes]
  %at = call ptr @letter(i32 -32, i32 %lane, i32 0)
  %theirs = load i1, ptr %at
  %any = or i1 %before, %theirs
  %next = add i32 %lane, 1
  %more = icmp ult i32 %next, 32
  br i1 %more, label %lanes, label %end
end:
  call void @meet(i32 32)
  ret i1 %any
}}
define internal ptr @letter(i32 %kept, i32 %flipped, i32 %n) {{
  %me = load i32, ptr @thread
  %base = and i32 %me, %kept
  %sender = xor i32 %base, %flipped
  %at = getelementptr [2 x double], ptr @letters, i32 %sender, i32 %n
  ret ptr %at
}}
define internal i32 @nvvm.shfl.sync.bfly.i32(i32 %mask, i32 %value, i32 %flipped, i32 %width) {{
  %own = call ptr @letter(i32 -1, i32 0, i32 0)
  %theirs = call ptr @letter(i32 -1, i32 %flipped, i32 0)
  store i32 %value, ptr %own
  call void @nvvm.bar.warp.sync(i32 %mask)
  %answer = load i32, ptr %theirs
  call void @nvvm.bar.warp.sync(i32 %mask)
  ret i32 %answer
}}
define internal double @entry(double %start, i32 %n) {{
  %me = load i32, ptr @thread
  %pair = and i32 %me, 3
  %twice = shl i32 %pair, 1
  %column = add i32 %twice, %n
  %first = shl i32 %column, 2
  br label %terms
terms:
  %k = phi i32 [0, %0], [%next, %terms]
  %total = phi double [%start, %0], [%sum, %terms]
  %lane = add i32 %first, %k
  %left = call ptr @letter(i32 -4, i32 %k, i32 0)
  %right = call ptr @letter(i32 -32, i32 %lane, i32 1)
  %a = load double, ptr %left
  %b = load double, ptr %right
  %sum = call double @llvm.fmuladd.f64(double %a, double %b, double %total)
  %next = add i32 %k, 1
  %more = icmp ult i32 %next, 4
  br i1 %more, label %terms, label %end
end:
  ret double %sum
}}
define internal {{double, double}} @nvvm.mma.m8n8k4.row.col.f64(
    double %a, double %b, double %c, double %d) {{
  %left = call ptr @letter(i32 -1, i32 0, i32 0)
  %right = call ptr @letter(i32 -1, i32 0, i32 1)
  store double %a, ptr %left
  store double %b, ptr %right
  call void @meet(i32 32)
  %first = call double @entry(double %c, i32 0)
  %second = call double @entry(double %d, i32 1)
  call void @meet(i32 32)
  %half = insertvalue {{double, double}} poison, double %first, 0
  %both = insertvalue {{double, double}} %half, double %second, 1
  ret {{double, double}} %both
}}
define internal double @widened(i32 %bits) {{
  %leading = and i32 %bits, -8192
  %single = bitcast i32 %leading to float
  %double = fpext float %single to double
  ret double %double
}}
define internal {{float, float}} @block(i32 %a0, i32 %a1, i32 %b0, i32 %b1, float %c, float %d) {{
  %p = call double @widened(i32 %a0)
  %q = call double @widened(i32 %b0)
  %r = call double @widened(i32 %a1)
  %s = call double @widened(i32 %b1)
  %c0 = fpext float %c to double
  %d0 = fpext float %d to double
  %one = call {_PAIR} @nvvm.mma.m8n8k4.row.col.f64(double %p, double %q, double %c0, double %d0)
  %c1 = extractvalue {_PAIR} %one, 0
  %d1 = extractvalue {_PAIR} %one, 1
  %two = call {_PAIR} @nvvm.mma.m8n8k4.row.col.f64(double %r, double %s, double %c1, double %d1)
  %c2 = extractvalue {_PAIR} %two, 0
  %d2 = extractvalue {_PAIR} %two, 1
  %c3 = fptrunc double %c2 to float
  %d3 = fptrunc double %d2 to float
  %half = insertvalue {{float, float}} poison, float %c3, 0
  %both = insertvalue {{float, float}} %half, float %d3, 1
  ret {{float, float}} %both
}}
define internal {_FOUR} @nvvm.mma.m16n8k8.row.col.tf32(i32 %a0, i32 %a1, i32 %a2, i32 %a3,
    i32 %b0, i32 %b1, float %c0, float %c1, float %c2, float %c3) {{
  %top = call {{float, float}} @block(i32 %a0, i32 %a2, i32 %b0, i32 %b1, float %c0, float %c1)
  %low = call {{float, float}} @block(i32 %a1, i32 %a3, i32 %b0, i32 %b1, float %c2, float %c3)
  %d0 = extractvalue {{float, float}} %top, 0
  %d1 = extractvalue {{float, float}} %top, 1
  %d2 = extractvalue {{float, float}} %low, 0
  %d3 = extractvalue {{float, float}} %low, 1
  %one = insertvalue {_FOUR} poison, float %d0, 0
  %two = insertvalue {_FOUR} %one, float %d1, 1
  %three = insertvalue {_FOUR} %two, float %d2, 2
  %all = insertvalue {_FOUR} %three, float %d3, 3
  ret {_FOUR} %all
}}

define internal void @begin() {{
  %address = call i64 @setting(i64 5)
  %parameters = inttoptr i64 %address to ptr
  call void @body(ptr %parameters)
  %me = load i32, ptr @thread
  %at = getelementptr i1, ptr @finished, i32 %me
  store i1 true, ptr %at
  store i32 0, ptr @idle
  %left = load ptr, ptr @launch
  %running = getelementptr i64, ptr %left, i64 6
  atomicrmw sub ptr %running, i64 1 monotonic
  call void @yield()
  ret void
}}

; One block. `launch` has its threads, its number, the number of blocks, its shared memory, the step
; from one thread to the next, the parameters, and a count of the threads that have not finished.
define void @kernel(ptr %launch, ptr %contexts) {{
  store ptr %launch, ptr @launch
  store ptr %contexts, ptr @contexts
  store i32 0, ptr @thread
  store i32 0, ptr @idle
  %count = call i32 @small(i64 0)
  br label %threads
threads:
  %i = phi i32 [0, %0], [%next, %threads]
  %own = call ptr @context(i32 %i)
  call i32 @getcontext(ptr %own)
  %stack = getelementptr i8, ptr %own, i64 {_CONTEXT_BYTES}
  %ss_sp = getelementptr i8, ptr %own, i64 16
  %ss_size = getelementptr i8, ptr %own, i64 32
  store ptr %stack, ptr %ss_sp
  store i64 {_STACK_BYTES}, ptr %ss_size
  call void (ptr, ptr, i32, ...) @makecontext(ptr %own, ptr @begin, i32 0)
  %at = getelementptr i1, ptr @finished, i32 %i
  store i1 false, ptr %at
  %next = add i32 %i, 1
  %more = icmp ult i32 %next, %count
  br i1 %more, label %threads, label %run
run:
  %home = call ptr @context(i32 %count)
  %first = call ptr @context(i32 0)
  call i32 @swapcontext(ptr %home, ptr %first)
  ret void
}}
"""

_ON_THE_CPU = {
    r"(@shared =|module asm) .*": "",
    r"ptx_kernel void @kernel\(.*\) \"\S+ \"\S+": "internal void @body(ptr %parameters)",
    r"addrspacecast .*": "call ptr @setting(i64 3)",
    r"call i32 @llvm.nvvm.read.ptx.sreg.tid.x\(\)": "load i32, ptr @thread",
    r"@llvm.nvvm.read.ptx.sreg.ctaid.x\(\)": "@small(i64 1)",
    r"@llvm.nvvm.read.ptx.sreg.nctaid.x\(\)": "@small(i64 2)",
    r"call float @llvm.nvvm.div.full\((.*), float (.*)\)": r"fdiv \1, \2",
    r"nvvm.sqrt.approx.f": "sqrt",
    r"@llvm.nvvm": "@nvvm",
}
_GUARD = 256

_machine = functools.cache(Machine)


class SimulatedBackend(CudaBackend):
    """The kernels' state is global, so only one thread may launch them."""

    chip = Chip(90, 232448, 1)
    address, view = NumPyBackend.address, NumPyBackend.view
    can_take = NumPyBackend.can_take
    build_tiles = staticmethod(interpreted)

    def takes_tiles(self, graph):
        return building.suits(graph)

    def allocate(self, size):
        memory = NumPyBackend.allocate(self, size)
        memory.data[:] = 255  # NaN, wherever a kernel forgets to store
        return memory

    def clear(self, memory, size):
        memory.data[:size] = 0

    def build_loops(self, source):
        text = source.text
        for pattern, replacement in _ON_THE_CPU.items():
            text = re.sub(pattern, replacement, text)
        kernel, threads = _machine().function(text + _RUNTIME), source.threads
        assert source.shared_bytes <= self.chip.shared_bytes

        def start(blocks, parameters):
            contexts = np.empty((threads + 1) * (_CONTEXT_BYTES + _STACK_BYTES), np.uint8)
            words = ctypes.create_string_buffer(parameters)
            for block in range(blocks):
                shared = self.allocate(source.shared_bytes + _GUARD)
                step = (1, threads - 1)[block % 2]  # the threads take turns in both orders
                settings = (threads, block, blocks, shared.ptr, step, ctypes.addressof(words))
                launch = ctypes.create_string_buffer(struct.pack("7q", *settings, threads))
                kernel(launch, contexts.ctypes.data, None, None)
                assert launch.raw[48:56] == bytes(8), "threads wait for each other for ever"
                assert (shared.data[-_GUARD:] == 255).all(), "a write beyond shared memory"

        return start
