"""Every limit and timer, with its reason. Times are in seconds."""

KIB, MIB, GIB = 2**10, 2**20, 2**30
MINUTE, HOUR, DAY = 60, 3600, 86400

# Mail
TEXT_BYTES = 256 * KIB  # a long log or diff fits
ENVELOPE_BYTES = TEXT_BYTES + 16 * KIB  # the text, and room for its labels
LIFETIME = 7 * DAY  # a week away from the desk
RELAYS = 3  # one is likely to be on, and the mesh doesn't fill with copies
RELAY_AFTER = 2  # far longer than a healthy round trip
SEND_WAIT = 3.5  # how long `send` waits for news: `RELAY_AFTER`, and then for the relays to answer

# Files
FILE_BYTES = 25 * MIB  # in one message
FILES = 20  # in one message; their names must fit its envelope
CHUNK_BYTES = 512 * KIB  # at most, on a fast link
CHUNK_DELAY = 0.05  # that a chunk may add to other mail on its link; one that takes longer is followed by a smaller
ATTACHMENTS_WAIT = 30  # how long `send` follows its files on their way; within `CALL_TIMEOUT`
PROGRESS_INTERVAL = 0.1
PARTIAL_LIFETIME = DAY  # of cargo that has stopped arriving; after it, a transfer starts again
TIDY_DELAY = 0.2  # gathers the changes that may have left cargo unneeded
IMAGE_BYTES = 3 * MIB  # shown as images in one tool result; in base64 that stays under the 5 MB that a model takes
IMAGE_PIXELS = 8000  # of an image's longer side, as models take it

# Quotas count mail that is still on its way or unread. Receipts and membership are outside them.
UNREAD_PER_MAILBOX = 50_000
MAILBOX_RESERVE = 500  # that each machine may have in a full mailbox, so that one can't shut out the rest
STORE_BYTES = 2 * GIB
SHARE_BYTES = STORE_BYTES // 4  # per sending machine, so that one can't crowd out the rest
CARRIED_RECEIPT_BYTES = 32 * MIB  # of carried receipts, per machine that wrote them
INERT_RECORDS = 1000  # membership records that change nothing today, kept in case they come to count

# Reading
PAGE_CHARACTERS = 40_000  # Claude Code turns a tool result of over 50,000 into a file
LABEL_CHARACTERS = 300  # allowed in a page for each message's fence
PREVIEW_CHARACTERS = 4000  # shown of a text that exceeds a page
TEXT_FILE_LIFETIME = 7 * DAY  # of the file with all of such a text; its session may be resumed days later
TEXT_FILES = 200  # kept at most, which is 50 MiB
TERMINAL_PAGE_CHARACTERS = 8 * MIB  # bounds the memory of one `meshnode inbox`
LISTED = 10_000  # messages in one `meshnode sent`
TOOL_WAIT = 100  # at 120 s Claude Code moves a call's result into a system reminder
LONGEST_WAIT = 365 * DAY  # of a command; a socket can only be given a finite time
CANCEL_GRACE = 5  # a client's cancellation may cross our result by this much

# Waking
TURNS_PER_HOUR = 30  # a lively exchange fits, and a loop is stopped within minutes
REMINDERS = (30, 2 * MINUTE, 10 * MINUTE)  # pauses between the repeats of an unheeded wake
WAKE_GAP = 2  # time for a woken session to reach its inbox before new mail rings again
BELL_INTERVAL = 2  # the client debounces writes to the bell
BELL_TRIES = 5  # unanswered this often, the session is shown as not wakeable
TOOLS_SETTLE = 0.3  # for a client to take in the tool list that it has just been sent
BRIEF_WAIT = 1  # for the waiter of an unattended session, whose client would wait for it to end
TOOLS_WAIT = 15  # how long a first wake waits for the client to list our tools
HOOK_TIMEOUT = 10  # for the hook that reports, which gives up on the node sooner
WAITER_TIMEOUT = 7 * DAY  # the client ends a waiter after this, and the bell takes over
SESSION_SWEEP = 2  # between checks that each session's process lives

# Clients that keep their sessions in a hub, as Codex does
DAEMON_CALL = 20  # for a hub to answer, which may first have to start a session's pipe
DAEMON_MESSAGE_BYTES = 16 * MIB  # a hub's description of a session holds all of its first prompt
DAEMON_SETTLE = 0.3  # a session whose window has gone is idle for a moment before its hub starts to close it
DAEMON_HANDOVER = 3.5  # after /new, Codex takes 2 s to close the old conversation, which holds the mailbox
CODEX_RESULT_TOKENS = 50_000  # Codex cuts a longer tool result; an inbox page of four-byte characters fits
CODEX_END_HOOK_TIMEOUT = 3  # the most that Codex gives a hook at Esc, or at a session's end
DAEMON_STOP = 1  # for the hub of one window to end by itself once that window has closed

# Conversations
RECIPIENTS = 50  # of one `send`; each gets a message of its own, and all their states fit a page
HOPS = 2  # A asks B, who asks C, who asks D, and there it ends until a person prompts
CHAIN_MEMORY = HOUR  # for an agent whose prompts we never hear of, such as a script
UNREAD_NOTICE = 15 * MINUTE  # longer than most turns
UNREAD_SETTLE = 5  # for receipts to catch up, when the machine has only just started or woken
ABOUT_CHARACTERS = 200  # an agent's line about itself, which everyone who lists peers pays for
BRANCH_CHARACTERS = 100
SEARCH_CHARACTERS = 1000  # of a search's words
EXCERPT_CHARACTERS = 160  # shown of each message that is found
PRUNE_INTERVAL = 6 * HOUR
NOTIFICATION_GAP = 10  # so that a flood of mail is no flood of pop-ups
NOTIFICATION_TIMEOUT = 10  # for the program that shows one

# Claims
CLAIM, SESSION_CLAIM = HOUR, 8 * HOUR  # unless it says otherwise; a session's also ends with the session
LONGEST_CLAIM = 7 * DAY  # it can be renewed
REASON_CHARACTERS = 200
CLAIMS, CLAIMS_SHARE = 1000, 250  # that a machine decides, with their queues; of those, for any one machine
RULING_WAIT = 10  # for the deciding machine; a dead link is noticed sooner

# Mail that starts a session
INSTRUCTION_CHARACTERS = 10_000  # it goes on a command line
RUN_SECONDS, LONGEST_RUN = 15 * MINUTE, DAY  # unless its grant says otherwise; the most that it can say
GRANT_RUNS_AT_ONCE, GRANT_RUNS_PER_HOUR = 2, 30  # unless it says otherwise; each run is billed
RUNS_AT_ONCE = 8  # of all grants; each is a whole client
CHILDREN = 100  # spawned under one grant and still listed
CHILD_LIFETIME = 7 * DAY  # of a child's mailbox after its last use
RUN_OUTPUT_BYTES = 4 * MIB  # read from each end of what a run has printed
FAILURE_CHARACTERS = 500  # of a client's complaint, for the asker
INTERACTIVE_START = MINUTE  # for a spawned window to reach the node
RUN_POLL = 0.1
RUN_GRACE = 3  # for a run's processes to end when asked, before they are killed
DISPATCH_DELAY = 0.05  # gathers mail into one look at the queue

# The owner's controls
STANDING_CHARACTERS = 500  # of an instruction, which is shown with each page of its sender's mail
APPROVAL_LIFETIME = HOUR  # of our own mail that waits for the owner
UNAPPROVED = 100  # such messages at once; nobody would read more
JOURNAL_LINES = 100_000
JOURNAL_DELAY = 0.5  # gathers lines that are part of no other commit
REFUSAL_GAP = MINUTE  # between lines for the same refusal
JOURNEY_STEPS = 50_000  # of all messages together; an older message shows only how it has ended
WATCHED = 50  # rows in each list of `watch`
HEADLINE_CHARACTERS = 300  # of a text, in such a row
SLOW_TO_READ = MINUTE  # from then on unread mail counts as stuck, even if its session can be woken
WATCH_GATHER = 0.2  # gathers changes into one view
WATCH_PULSE = 5  # between round trips to the other machines, while someone watches
WATCH_ROUND_TRIP = 0.3  # how long a view waits for them; a slower one is in the next

# Guests
PAIRING_LIFETIME = 10 * MINUTE  # of a link; and again for its guest to be confirmed
PAIRING_POLL = 1
DESCRIPTION_CHARACTERS = 500
SHARES, SHARED_AGENTS = 100, 20
GUESTS = 200  # of one share; past that, the one that has been away longest makes room
PAIRINGS_PER_HOUR = 60  # with one reusable link, since each new guest has an hour's messages of its own
GUEST_MESSAGES = 20  # an hour
OUTSIDER_VERDICTS = 200  # an hour, refusals and cancellations included
GUEST_LAPSE = LIFETIME  # unseen for this long, a guest of a reusable link has no mail left to get
GUEST_BACKLOG_BYTES = 4 * MIB  # queued for one that doesn't read
LAPSE_INTERVAL = HOUR

# One-off links
ONE_OFF_LIFETIME = 30 * MINUTE  # time to paste it, and little for a chat's history to give away
ONE_OFF_ANSWER_TIME = HOUR  # after opening; a long turn of an agent fits
ONE_OFF_READERS = 20  # of one `link`; each has a line and a prompt to be printed
ONE_OFFS_OPEN, ONE_OFF_STORE_BYTES = 100, 256 * MIB  # waiting to be opened, and what they keep on disk
ONE_OFF_DOWNLOAD = 10 * MINUTE  # the largest file at 350 kbit/s
ONE_OFF_UPLOAD = MINUTE  # the longest answer at 35 kbit/s
ONE_OFF_PRINTED_BYTES = 8000  # a longer file is saved, since an agent's shell may cut what can't be fetched again
ONE_OFF_MEMORY = 7 * DAY  # after it has expired; until then it is listed, and a late reader is told the cause

# Membership
INVITE_LIFETIME = 24 * HOUR
INVITE_ENDPOINTS = 6  # keeps the code short enough to paste
NAME_TRIES = 100  # `laptop`, `laptop-2` and so on, when joining
RECORDS_AT_ONCE = 20_000  # new ones from one peer, held in memory until the set is whole
RECORDS_BEHIND = 32  # a machine that has missed up to this many gets only those; else each link brings it all
DISPUTE_SHOWN = 7 * DAY  # after it was last seen; the notice to the owner stays
FAREWELL = 3  # for the members that are on to store a machine's leaving
ROSTER_AGENTS = 500  # the most recently used mailboxes that other machines are told of
ROSTER_DELAY = 0.1  # gathers a burst of changes into one roster
REACH_DELAY = 0.1  # gathers links that open or close together into one frame for each peer
INTRODUCTION_DELAY = 2  # for a machine to make its own links, before it is sent the rosters of those that it lacks
ENDPOINTS = 16  # per machine and source

# Links
PORTS = range(7411, 7421)  # short, so that a tailnet's peers can be probed
FRAME_BYTES = 2 * MIB
STRANGER_FRAME_BYTES = 64 * KIB  # a hello with a long chain of admissions
STRANGER_BYTES = STRANGER_FRAME_BYTES + 16 * KIB  # in all, with TLS and a joiner's request
STRANGERS = 128  # connections at once that have yet to prove who they are
HANDSHAKE_TIMEOUT = 10
BATCH_BYTES = 512 * KIB
BATCH_ITEMS = 500
BACKLOG_BYTES = 32 * MIB  # queued for a peer that doesn't read, before its link is closed
LINKS_PER_MACHINE = 8  # one is usual; a race, a half-dead link or a clone adds another
ASKS_PER_LINK = 64  # requests in progress for one peer
ANSWER_TIMEOUT = 2 * MINUTE  # the backstop; a dead link is noticed much sooner
PROBE_BUSY = 1  # silence before a probe while a request is unanswered
PROBE_IDLE = MINUTE
PROBE_TIMEOUT = 3
PROBE_BRIEF = 1  # for a link that there is other reason to doubt; a mistake costs only a new link
DIAL_STAGGER = 0.2  # head start of each address over the next
DIAL_TIMEOUT = 5
FIRST_DIALS = 1.5  # how long a node that has just started waits to learn who is on
RETRY_FIRST, RETRY_LONGEST = 0.5, MINUTE
READER_FIRST = 0.001  # a waiting reader gets its mail before we spend time on sealing the receipt
RECEIPT_DELAY = 0.1  # gathers verdicts into one list
NETWORK_POLL = 1  # between looks at the interfaces and the clock
CLOCK_JUMP = 2  # more than any gradual correction of the clock between two looks
ROAMING = MINUTE  # a new network may take this long to let packets through, and gives no sign when it does
ROAMING_DIALS, ROAMING_BEACONS = 1, 2  # pauses meanwhile, in place of backoff
BEACON_INTERVAL = MINUTE  # in case an announcement was lost
MDNS_CHECK = 6  # how long `doctor` listens; time for the first three queries
AHEAD_OF_TAILNET = 2  # local addresses tried first, so that stale ones cost the tailnet little time

# Tailscale
TAILNET_POLL, TAILNET_POLL_RARELY = 10, 5 * MINUTE  # each look starts a process; rarely if an interface shows changes
TAILSCALE_TIMEOUT = 10  # its command waits up to 5 s for a daemon that seems to be starting
SWEEP_GAP, SWEEP_AT_ONCE = 0.1, 8  # keeps a search of a company's tailnet to a trickle
SWEEP_AGAIN_FIRST, SWEEP_AGAIN_LONGEST = 2, 6 * HOUR  # before another try of a silent device; of any device
SWEEP_FOR_INVITER = 30  # within `CALL_TIMEOUT`

# Damage
CHECKED_AT_START = 64 * MIB  # a store up to this size has every page checked, in a fraction of a second
DAMAGE_STRETCH = 100  # rows of each table checked at a time, and at each start
DAMAGE_REST = 10 * MINUTE  # after a search for damage that has found none
SALVAGE_TRIES = 1000  # rows in a row that can't be read, before the rest of a table is given up

# Doctor
DOCTOR_SWEEP = 20  # for checking stored rows, the newest first; within `CALL_TIMEOUT`
DOCTOR_NODE = 10  # for the node to say that it runs
DOCTOR_WAIT = 5  # for a member to answer, a bell to bring a waiter, or a pipe to reconnect
DOCTOR_DIAL = 15  # for every address of a member to be tried
DOCTOR_POLL = 0.1
CLOCK_SKEW = 2 * MINUTE  # loses no mail, but is far more than a clock that is being kept right is ever off
DISK_RESERVE = 100 * MIB  # the store's journal, the log and a few hundred long messages

# Housekeeping
QUICK_COMMIT, LONE_COMMIT = 0.002, 0.001  # the event loop waits itself if the last commit took less, and is older
SAVE_INTERVAL = 10 * MINUTE  # a crash lengthens lifetimes by at most this
CLIENT_COMMAND_TIMEOUT = MINUTE  # for an agent client to install or remove our plugin
CALL_TIMEOUT = MINUTE  # for the node to answer a command, beyond any wait that was asked for
CALL_TRIES = 5  # for a command whose node keeps stopping under it
STOP_TIMEOUT = 15  # for the node to stop when asked, before it is killed
SERVICE_COMMAND_TIMEOUT = 30  # for systemctl or launchctl, which may wait for a node to stop
SERVICE_START = 10  # for the service to launch the node, before it is started without
SERVICE_RESTART = 5  # the pause after a crash, so that a node that can't start doesn't spin
UPGRADE_START = 5 * MINUTE  # for new code to migrate a large store and start, before we go back
DESCRIPTORS = 4096  # macOS starts a process with 256, and each link, pipe and waiter takes one
LOG_BYTES = 1 * MIB  # and one older file of the same size
