//! Model clients. They speak real frames, retry as Kafka's clients do, and tell the history what they send and hear.

mod admin;
mod batches;
mod connection;
mod http;
mod last_gasp;
mod member;
mod membership;
mod producers;
mod reader;
mod transactor;

use std::rc::Rc;

use wadi_broker::Error;

use self::connection::Client;
pub use self::last_gasp::die_in_a_flush;
use crate::cluster;
use crate::world::World;

/// Creates the topics and the trigger, and then starts the mix's clients.
pub async fn start(world: &Rc<World>) -> Result<(), Error> {
    let mix = &world.mix;
    let client = |name: &str, number: usize| Client::new(world.clone(), format!("{name}-{number}"));
    let mut administrator = client("admin", 0);
    admin::create_topics(&mut administrator).await;
    if let Some(topic) = mix.trigger {
        cluster::create_trigger(world, topic).await?;
    }
    world.start_writer(administrator.name.clone(), admin::run(administrator));

    for client in (0..mix.plain_producers).map(|number| client("plain", number)) {
        world.start_writer(client.name.clone(), producers::run_plain(client));
    }
    for client in (0..mix.idempotent_producers).map(|number| client("idempotent", number)) {
        world.start_writer(client.name.clone(), producers::run_idempotent(client));
    }
    for client in (0..mix.transactional_producers).map(|number| client("transactional", number)) {
        world.start_writer(client.name.clone(), producers::run_transactional(client));
    }
    if mix.has_rival && mix.transactional_producers > 0 {
        world.start_writer("rival".to_owned(), producers::run_rival(client("rival", 0), "transactional-0"));
    }
    for number in 0..mix.http_writers {
        world.start_writer(format!("http-{number}"), http::run(world.clone()));
    }
    (0..mix.readers).for_each(|number| world.start_actor(reader::run(client("reader", number))));
    for group in &mix.groups {
        for number in 0..group.classic_members + group.modern_members {
            world.start_actor(member::run(client(group.name, number), *group, number < group.classic_members));
        }
    }
    Ok(())
}
