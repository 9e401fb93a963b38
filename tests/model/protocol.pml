/*
 * One batch under docs/protocol.md. Any attempt may be reaped while it lives and may die at any step, which also
 * stands for a lost reply. The spool may be lost, the stage emptied, and an abandoned job retried.
 *
 * Each of these must break an invariant:
 *   PLAIN_READ    reconciling only reads the ledger
 *   NO_FENCE      the claim ignores the fence
 *   NO_CLAIM      the claim cannot lose
 *   SHARED_STAGE  all generations use one stage
 *   SPLIT_CHUNK   a chunk's rows and its record commit apart, and the stage is not verified
 *   NO_VERIFY     the stage is not verified
 */
#define ATTEMPTS 3
#define CHUNKS 2

mtype = { absent, fenced, committed, ready, working, failed, done, abandoned };

/* The queue. */
mtype job = ready;
byte attempt;
bool retried;

/* The host: the generation whose spool is sealed, or 0. */
byte sealed;

/* The target. For each chunk of each stage: its record, the copies of its rows, and their generation. */
mtype ledger = absent;
byte fence, applied;
bool locked, torn, crashed;
bool recorded[ATTEMPTS * CHUNKS];
byte copies[ATTEMPTS * CHUNKS], origin[ATTEMPTS * CHUNKS];

#ifdef SHARED_STAGE
#define AT(chunk) (chunk)
#else
#define AT(chunk) ((generation - 1) * CHUNKS + chunk)
#endif

#ifdef PLAIN_READ
#define OURS (ledger != committed)
#else
#define OURS (ledger == fenced && fence == n)
#endif

#if defined(NO_CLAIM)
#define MAY_CLAIM true
#elif defined(NO_FENCE)
#define MAY_CLAIM (ledger != committed)
#else
#define MAY_CLAIM ((direct && ledger == absent) || (!direct && OURS))
#endif

#define COMPLETE (copies[AT(0)] == 1 && copies[AT(1)] == 1)
#if defined(NO_VERIFY) || defined(SPLIT_CHUNK)
#define MAY_APPLY MAY_CLAIM
#else
#define MAY_APPLY (MAY_CLAIM && (direct || COMPLETE))
#endif

proctype Attempt(byte n; bool give_up)
{
    byte generation, chunk;
    bool direct, whole;
    mtype verdict = failed;

    if
    :: n == 1 && !give_up -> direct = true; generation = 1; goto apply
    :: n == 1 && !give_up -> verdict = abandoned; goto report
    :: true -> goto report
    :: true
    fi;

    /* 4. Reconcile. */
#ifdef PLAIN_READ
    if
    :: ledger == committed -> verdict = done; goto report
    :: ledger != committed
    fi;
#else
    atomic {
        !locked;
        if
        :: ledger == committed -> verdict = done; goto report
        :: ledger != committed && fence >= n -> goto report
        :: ledger != committed && fence < n -> ledger = fenced; fence = n
        fi
    };
#endif
    if
    :: give_up -> verdict = abandoned; goto report
    :: !give_up
    fi;

    /* 1. Extract, or replay. Staging follows the spool, so it may begin before the seal. */
    if
    :: atomic { sealed > 0; generation = sealed }
    :: generation = n
    :: atomic { generation = n; sealed = n }
    fi;

    /* 2. Transfer. */
    do
    :: chunk < CHUNKS ->
        atomic {
            !locked;
            if
            :: recorded[AT(chunk)]
            :: !recorded[AT(chunk)] && !OURS -> goto report
            :: !recorded[AT(chunk)] && OURS ->
                copies[AT(chunk)]++;
                origin[AT(chunk)] = generation;
#ifdef SPLIT_CHUNK
                if :: true -> goto report :: true fi;
#endif
                recorded[AT(chunk)] = true
            fi;
            chunk++
        }
    :: chunk == CHUNKS -> break
    :: true -> goto report
    od;
    sealed = generation;

    /* 3. Apply. */
apply:
    skip;
    atomic {
        !locked;
        if
        :: MAY_APPLY ->
            locked = true;
            whole = direct || (COMPLETE && origin[AT(0)] == generation && origin[AT(1)] == generation)
        :: !(MAY_APPLY) -> goto report
        fi
    };
    if
    :: locked = false; if :: verdict = abandoned :: true fi
    :: atomic { applied++; torn = torn || !whole; ledger = committed; locked = false };
       if :: verdict = done :: true fi
    fi;

report:
    skip;
    atomic {
        if
        :: job == working && attempt == n -> job = verdict
        :: else
        fi
    }
}

active proctype World()
{
    byte i;

    do
    :: atomic {
           (job == ready || job == failed) && attempt < ATTEMPTS;
           attempt++;
           job = working;
           if :: run Attempt(attempt, false) :: run Attempt(attempt, true) fi
       }
    :: atomic { job == working; job = failed }
    :: atomic { job == abandoned && !retried; retried = true; sealed = 0; job = ready }
#ifndef SPLIT_CHUNK
    :: atomic { !crashed && !locked; crashed = true; for (i : 0 .. ATTEMPTS * CHUNKS - 1) { copies[i] = 0 }; i = 0 }
#endif
    od
}

active proctype Invariants()
{
    assert(applied <= 1 && !torn && (job != done || applied == 1) && (job != abandoned || applied == 0))
}
