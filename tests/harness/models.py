"""The throttle and a two-event correlation, written as plainly as can be. Events have `id`, `time` and `to`."""


def throttled(events, count, window_seconds, cooldown_seconds, key=lambda event: None):
    """Those that fire."""
    fired = []
    for event in events:
        window = []
        for time in (earlier.time for earlier in fired if key(earlier) == key(event)):
            window = [*window, time] if window and time < window[0] + window_seconds else [time]
        if len(window) < count or event.time >= window[-1] + cooldown_seconds:
            fired.append(event)
    return fired


def paired(starters, followers, within_seconds):
    """Each starter's follower, or None, by id."""
    pairs = {}
    for follower in followers:
        fits = (s for s in starters if s.to == follower.to and s.time <= follower.time <= s.time + within_seconds)
        if starter := next((s for s in fits if s.id not in pairs), None):
            pairs[starter.id] = follower.id
    return {starter.id: pairs.get(starter.id) for starter in starters}
