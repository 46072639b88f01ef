"""A type for Twisted's reactor, which Twisted declares only as many separate interfaces."""

from twisted.internet.interfaces import IReactorCore, IReactorFDSet, IReactorTCP, IReactorThreads, IReactorTime


class Reactor(IReactorCore, IReactorFDSet, IReactorTCP, IReactorThreads, IReactorTime):
    """All that the daemons ask of a reactor. Code that only sets timers takes an `IReactorTime`."""
