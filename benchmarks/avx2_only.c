/* Preloaded into a benchmarked command, this shows it a processor with AVX2 and nothing newer (Linux, x86-64).
 *
 * ONNX Runtime has no setting for its instruction set: like the other libraries, it asks the CPUID instruction.
 * arch_prctl(2) lets a process have its own CPUID instructions raise SIGSEGV, and the handler below answers them
 * with the newer features left out. No other process is affected.
 */
#define _GNU_SOURCE
#include <asm/prctl.h>
#include <cpuid.h>
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

/* The AVX-512 and AMX bits of leaf 7. Its second page holds AVX-VNNI, bf16 and AVX10. */
#define NEWER_EBX 0xdc230000u
#define NEWER_ECX 0x00005842u
#define NEWER_EDX 0x03c0010cu

static void answer(int number, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    if (info->si_code != SI_KERNEL || memcmp((void *)registers[REG_RIP], "\x0f\xa2", 2) != 0) {
        signal(number, SIG_DFL); /* a real fault, which now happens again and ends the process */
        return;
    }
    unsigned leaf = registers[REG_RAX], page = registers[REG_RCX], a, b, c, d;
    syscall(SYS_arch_prctl, ARCH_SET_CPUID, 1);
    __cpuid_count(leaf, page, a, b, c, d);
    syscall(SYS_arch_prctl, ARCH_SET_CPUID, 0);
    if (leaf == 7 && page == 0) {
        b &= ~NEWER_EBX;
        c &= ~NEWER_ECX;
        d &= ~NEWER_EDX;
    } else if (leaf == 7 && page == 1) {
        a = b = c = d = 0;
    }
    registers[REG_RAX] = a;
    registers[REG_RBX] = b;
    registers[REG_RCX] = c;
    registers[REG_RDX] = d;
    registers[REG_RIP] += 2;
}

static int real_sigaction(int number, const struct sigaction *action, struct sigaction *old) {
    int (*real)(int, const struct sigaction *, struct sigaction *) = dlsym(RTLD_NEXT, "sigaction");
    return real(number, action, old);
}

/* The workers of torch's DataLoader would put a crash reporter in the handler's place. */
int sigaction(int number, const struct sigaction *action, struct sigaction *old) {
    return real_sigaction(number, number == SIGSEGV ? NULL : action, old);
}

__attribute__((constructor)) static void start(void) {
    struct sigaction action = {.sa_sigaction = answer, .sa_flags = SA_SIGINFO};
    real_sigaction(SIGSEGV, &action, NULL);
    if (syscall(SYS_arch_prctl, ARCH_SET_CPUID, 0) != 0) {
        perror("This machine cannot hide its instruction sets: arch_prctl");
        _exit(1);
    }
}
