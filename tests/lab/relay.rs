//! A TCP relay that makes a link slow or unreliable, and counts what crosses it.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak, mpsc};
use std::thread;
use std::time::{Duration, Instant};

/// The most that is forwarded at once on a link with a rate.
const SLOW_READ: usize = 16 * 1024;

/// What happens to one connection.
#[derive(Clone, Copy, Default)]
pub struct Rules {
    pub round_trip: Duration,
    /// Cut after this many bytes in both directions together.
    pub cut_after: Option<usize>,
    /// Forward nothing more after this many bytes, and never close.
    pub freeze_after: Option<usize>,
    /// Cut after this long without traffic.
    pub idle_limit: Option<Duration>,
    /// From the client.
    pub bytes_per_second: Option<usize>,
    /// Take in all that the client sends at once, whatever the rate.
    pub is_buffering: bool,
    /// Accepted, and never answered.
    pub silent: bool,
}

#[derive(Default)]
pub struct Counts {
    pub connections: AtomicUsize,
    pub bytes_up: AtomicUsize,
    /// The longest chain of messages from the server that each followed one from the client.
    pub round_trips: AtomicUsize,
    /// Stops all forwarding, without closing anything.
    pub frozen: AtomicBool,
    /// The connections before this one are frozen for good.
    first_alive: AtomicUsize,
    refuses: AtomicBool,
    sockets: Mutex<Vec<Weak<TcpStream>>>,
}

pub struct Relay {
    pub port: u16,
    pub counts: Arc<Counts>,
}

struct Link {
    number: usize,
    rules: Rules,
    counts: Arc<Counts>,
    bytes: AtomicUsize,
    last_traffic: Mutex<Instant>,
    /// The longest chain of one-way trips delivered so far, up and down.
    trips: [AtomicUsize; 2],
}

impl Relay {
    pub fn with_round_trip(target: u16, millis: u64) -> Self {
        Self::new(target, move |_| Rules { round_trip: Duration::from_millis(millis), ..Rules::default() })
    }

    /// `rules` is given each connection's number, from 0.
    pub fn new(target: u16, rules: impl Fn(usize) -> Rules + Send + Sync + 'static) -> Self {
        let counts = Arc::new(Counts::default());
        let shared = counts.clone();
        let port = super::serve(move |client| {
            if shared.refuses.load(SeqCst) {
                return;
            }
            let number = shared.connections.fetch_add(1, SeqCst);
            let rules = rules(number);
            if rules.silent {
                let _ = std::io::copy(&mut &client, &mut std::io::sink());
                return;
            }
            let Ok(server) = TcpStream::connect(("127.0.0.1", target)) else { return };
            let (client, server) = (Arc::new(client), Arc::new(server));
            shared.sockets.lock().unwrap().extend([&client, &server].map(Arc::downgrade));
            let link = Link {
                number,
                rules,
                counts: shared.clone(),
                bytes: 0.into(),
                last_traffic: Instant::now().into(),
                trips: Default::default(),
            };
            thread::scope(|scope| {
                scope.spawn(|| link.forward(&client, &server, 0));
                link.forward(&server, &client, 1);
            });
        });
        Self { port, counts }
    }

    pub fn plain(target: u16) -> Self {
        Self::new(target, |_| Rules::default())
    }

    /// Closes the connections that are open now.
    pub fn cut(&self) {
        for socket in self.counts.sockets.lock().unwrap().drain(..).filter_map(|socket| socket.upgrade()) {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }

    /// Silences the connections that are open now, so that neither end learns of it.
    pub fn freeze(&self) {
        self.counts.first_alive.store(self.connections(), SeqCst);
    }

    /// Cuts, and refuses new connections until [`Relay::come_back`].
    pub fn go_away(&self) {
        self.counts.refuses.store(true, SeqCst);
        self.cut();
    }

    pub fn come_back(&self) {
        self.counts.refuses.store(false, SeqCst);
    }

    pub fn connections(&self) -> usize {
        self.counts.connections.load(SeqCst)
    }
}

impl Link {
    fn is_frozen(&self) -> bool {
        self.counts.frozen.load(SeqCst)
            || self.number < self.counts.first_alive.load(SeqCst)
            || self.rules.freeze_after.is_some_and(|limit| self.bytes.load(SeqCst) >= limit)
    }

    fn wait_while_frozen(&self) {
        while self.is_frozen() {
            thread::sleep(Duration::from_millis(200));
        }
    }

    fn forward(&self, mut from: &TcpStream, mut to: &TcpStream, direction: usize) {
        to.set_nodelay(true).unwrap();
        from.set_read_timeout(self.rules.idle_limit.map(|_| Duration::from_millis(200))).unwrap();
        let cut = move || [from, to].map(|socket| socket.shutdown(Shutdown::Both));
        let rate = self.rules.bytes_per_second.filter(|_| direction == 0);
        let in_flight = |rate| 1 + (rate as f64 * self.rules.round_trip.as_secs_f64()) as usize / SLOW_READ;
        let room = rate.filter(|_| !self.rules.is_buffering).map_or(1024, in_flight);
        let (queue, queued) = mpsc::sync_channel::<(Instant, usize, Vec<u8>)>(room);
        thread::scope(|scope| {
            scope.spawn(move || {
                for (due, trips, bytes) in queued {
                    thread::sleep(due.saturating_duration_since(Instant::now()));
                    self.trips[direction].fetch_max(trips, SeqCst);
                    self.counts.round_trips.fetch_max(direction * trips.div_ceil(2), SeqCst);
                    if to.write_all(&bytes).is_err() {
                        break;
                    }
                    thread::sleep(rate.map_or(Duration::ZERO, |rate| {
                        Duration::from_secs_f64(bytes.len() as f64 / rate as f64)
                    }));
                }
                let _ = to.shutdown(Shutdown::Write);
            });
            let mut buffer = vec![0; rate.map_or(256 * 1024, |_| SLOW_READ)];
            loop {
                let count = match from.read(&mut buffer) {
                    Ok(count @ 1..) => count,
                    Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => {
                        if Some(self.last_traffic.lock().unwrap().elapsed()) > self.rules.idle_limit {
                            let _ = cut();
                        }
                        continue;
                    }
                    _ => break,
                };
                self.wait_while_frozen();
                *self.last_traffic.lock().unwrap() = Instant::now();
                self.counts.bytes_up.fetch_add(count * (1 - direction), SeqCst);
                let before = self.bytes.fetch_add(count, SeqCst);
                let allowed =
                    self.rules.cut_after.map_or(count, |limit| limit.saturating_sub(before).min(count));
                if allowed < count {
                    let _ = (&mut to).write_all(&buffer[..allowed]);
                    let _ = cut();
                    break;
                }
                let trips = self.trips[1 - direction].load(SeqCst) + 1;
                if queue
                    .send((Instant::now() + self.rules.round_trip / 2, trips, buffer[..count].to_vec()))
                    .is_err()
                {
                    break;
                }
            }
            self.wait_while_frozen();
            drop(queue);
        });
    }
}
