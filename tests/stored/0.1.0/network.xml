<?xml version="1.0" encoding="UTF-8"?>
<BIF VERSION="0.3">
<NETWORK>
<NAME>network</NAME>
<VARIABLE TYPE="nature">
  <NAME>Wind speed</NAME>
  <OUTCOME>calm</OUTCOME>
  <OUTCOME>gale force</OUTCOME>
</VARIABLE>
<VARIABLE TYPE="nature">
  <NAME>Größe</NAME>
  <OUTCOME>1</OUTCOME>
  <OUTCOME>2</OUTCOME>
  <OUTCOME>3</OUTCOME>
</VARIABLE>
<DEFINITION>
  <FOR>Wind speed</FOR>
  <TABLE>
    0.75 0.25
  </TABLE>
</DEFINITION>
<DEFINITION>
  <FOR>Größe</FOR>
  <GIVEN>Wind speed</GIVEN>
  <TABLE>
    0.5 0.3 0.2
    0.1 0.1 0.8
  </TABLE>
</DEFINITION>
</NETWORK>
</BIF>
