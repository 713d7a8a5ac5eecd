//! How soon a fault shows in `sinfo` as a drain.

use sguard_e2e::Cluster;

use crate::measure::{milliseconds, quantile, report};

pub fn to_drain() -> bool {
    let cluster = Cluster::start();
    let seconds = |node: &str, fault: &str| {
        let script = format!(
            "before=$EPOCHREALTIME; sguard-sandbox inject {node} {fault}
             until sinfo --noheader -R --nodes={node} | grep -q sguard; do sleep 0.01; done
             echo $before $EPOCHREALTIME"
        );
        milliseconds(&cluster.admin(&script))[0] / 1e3
    };
    let xids = [46, 48, 54, 62, 64, 74, 79, 95, 110].map(|xid| {
        cluster.undrain("open1");
        seconds("open1", &format!("xid={xid}"))
    });
    let figures = [
        ("a fatal Xid, slowest of 9", quantile(&xids, 1.0), 1.0),
        ("an ECC fault", seconds("open2", "ecc"), 15.0),
        ("a hot GPU", seconds("secure1", "hot"), 15.0),
        ("a hung driver", seconds("secure2", "hang"), 30.0),
    ];
    let met = figures.map(|(what, took, most)| {
        let (what, target) = (format!("to the drain from {what}"), format!("< {most} s"));
        report(&what, &format!("{took:.2} s"), &target, took < most, "")
    });
    !met.contains(&false)
}
